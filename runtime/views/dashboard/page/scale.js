// The vertical scale of a chart. It is worked out here, so that any finite values get distinct, whole labels.
import { rounded } from "./format.js";

const HOUR = 3600;
/** Round lengths of time, in seconds. */
export const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => 60 * minutes),
  ...[1, 2, 3, 6, 12].map((hours) => HOUR * hours),
  ...[1, 2, 7, 14, 28, 91, 364].map((days) => 24 * HOUR * days),
];

/** @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} step
 */
function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * @param {number} low
 * @param {number} high
 */
function evenTicks(low, high) {
  const step = roundStep(high / 7 - low / 7);
  const digits = Math.floor(Math.log10(Math.max(-low, high))) - Math.floor(Math.log10(step)) + 2;
  return multiples(low, high, step).map((value) => ({
    value,
    label: rounded(value, Math.min(15, Math.max(1, digits))),
  }));
}

/**
 * @param {number} low
 * @param {number} high
 */
function logTicks(low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return evenTicks(low, high);
  return multiples(Math.floor(Math.log10(low)), Math.log10(high), decades < 6 ? 1 : roundStep(decades / 6))
    .flatMap((power) => (decades < 2.5 ? [1, 2, 5] : [1]).map((factor) => Number(`${factor}e${power}`)))
    .filter((value) => value >= low && value <= high)
    .map((value) => ({ value, label: rounded(value, 1) }));
}

/**
 * `place` takes a value to between 0 and 1, or to null if the scale has no place for it.
 * @param {number[]} values
 * @param {boolean} wantsLog
 */
export function scaleFor(values, wantsLog) {
  const isLog = wantsLog && values.some((value) => value > 0);
  const shown = values.filter((value) => value !== null && (!isLog || value > 0));
  let low = shown.reduce((one, other) => Math.min(one, other), shown[0] ?? 0);
  let high = shown.reduce((one, other) => Math.max(one, other), low);
  const size = Math.max(-low, high);
  if (size < 1e-300) [low, high] = isLog ? [1e-301, 1e-299] : [-1, 1];
  else if (high - low <= size * 1e-12)
    [low, high] = [Math.max(low - size / 10, -Number.MAX_VALUE), Math.min(high + size / 10, Number.MAX_VALUE)];
  // Halved, since the distance between two finite numbers need not be finite.
  /** @type {(value: number) => number} */
  const measure = isLog ? Math.log10 : (value) => value / 2;
  /** @type {(value: number | null) => number | null} */
  const place = (value) =>
    value === null || (isLog && value <= 0)
      ? null
      : 0.04 + (0.92 * (measure(value) - measure(low))) / (measure(high) - measure(low));
  return { place, ticks: (isLog ? logTicks : evenTicks)(low, high) };
}
