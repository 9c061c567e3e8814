// From the server's series to the lines that a chart draws, as the reader has chosen to see them.
import { view } from "./address.js";
import { scaleFor } from "./scale.js";

export function chartOptions() {
  /** @type {(key: string) => number | null} */
  const number = (key) =>
    view().get(key) && Number.isFinite(Number(view().get(key))) ? Number(view().get(key)) : null;
  const [from, to] = [number("from"), number("to")];
  return {
    byTime: view().get("x") === "time",
    log: view().has("log"),
    smooth: Math.min(0.99, Math.max(0, number("smooth") ?? 0)),
    zoom: from !== null && to !== null && from < to ? [from, to] : null,
  };
}

/**
 * An exponential moving average, corrected for its empty start.
 * @param {number[]} values
 * @param {number} weight
 */
function smoothed(values, weight) {
  let mean = 0;
  let mass = 0;
  return values.map((value) => {
    if (value === null) return null;
    mass = weight * mass + 1;
    mean += value / mass - mean / mass;
    return mean;
  });
}

/**
 * The index of the nearest among sorted numbers.
 * @param {number[]} sorted
 * @param {number} wanted
 */
export function nearest(sorted, wanted) {
  const after = sorted.findIndex((each) => each >= wanted);
  if (after <= 0) return after < 0 ? sorted.length - 1 : 0;
  return wanted - sorted[after - 1] < sorted[after] - wanted ? after - 1 : after;
}

/**
 * @param {Styled[]} series
 * @param {ChartOptions} chartoptions
 */
export function plan(series, { byTime, log, smooth, zoom }) {
  const lines = series.map((each) => {
    const isSmoothed = smooth > 0 && each.noisy;
    return {
      ...each,
      isSmoothed,
      xs: byTime ? each.secs : each.steps,
      ys: isSmoothed ? smoothed(each.values, smooth) : each.values,
    };
  });
  const ends = lines.flatMap(({ xs }) => (xs.length > 0 ? [xs[0], xs.at(-1)] : []));
  const [first, last] = ends.length > 0 ? [Math.min(...ends), Math.max(...ends)] : [0, 1];
  const range = zoom ?? (first < last ? [first, last] : [Math.max(0, first - 1), last + 1]);
  const inView = lines.flatMap(({ xs, values, ys, lows, highs }) => {
    // A line that only passes through is held by the points at either side.
    /** @type {(value: number, index: number) => boolean} */
    const shows = (_, index) => (xs[index + 1] ?? xs[index]) >= range[0] && (xs[index - 1] ?? xs[index]) <= range[1];
    return [values, ys, lows, highs].flatMap((numbers) => numbers.filter(shows));
  });
  return { lines, range, scale: scaleFor(inView, log) };
}
