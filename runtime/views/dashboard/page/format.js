// Numbers and times, in words.

/** @param {string} word */
export const spoken = (word) => word.replaceAll("_", " ");
/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {number} number */
export const whole = (number) => number.toLocaleString("en");
/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * "3 completed · 1 pruned".
 * @param {string[]} words
 */
export const tally = (words) =>
  [...new Set(words)]
    .map((word) => `${whole(words.filter((each) => each === word).length)} ${spoken(word)}`)
    .join(" · ");

/** @param {number | null} share */
export function percent(share) {
  if (share === null || share === undefined) return "–";
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

/**
 * With so many significant digits, less any zeros at the end.
 * @param {number} value
 * @param {number} [digits]
 */
export function rounded(value, digits = 4) {
  const near = Number(value.toPrecision(digits));
  const size = Math.abs(near);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? near.toExponential().replace("+", "") : String(near);
}

/**
 * Any value of a metric or a config.
 * @param {unknown} value
 */
export function short(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  return Number.isSafeInteger(value) ? String(value) : rounded(value);
}

/**
 * A setting's text. A value that a sweep has drawn has 17 digits.
 * @param {string} text
 */
export const brief = (text) => (/^-?\d+\.\d{8,}(e[-+]?\d+)?$/.test(text) ? rounded(Number(text)) : text);

/** @param {RunRow} run */
export const origin = ({ forked }) =>
  forked ? `${forked.parent.split("/").filter(Boolean).at(-1)} at step ${whole(forked.step)}` : null;

/** @param {number} seconds */
export function timeSpan(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const all = Math.round(seconds);
  const [large, small] = all < 3600 ? ["min", "s"] : ["h", "min"];
  const units = all < 3600 ? all : Math.floor(all / 60);
  return `${Math.floor(units / 60)} ${large}${units % 60 ? ` ${units % 60} ${small}` : ""}`;
}

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/**
 * These take Unix seconds, and give the reader's own time.
 * @param {number} time
 */
export const clock = (time) => CLOCK.format(1000 * time);
/** @param {number} time */
export const day = (time) => DAY.format(1000 * time);
/** @param {number} time */
export const dayAndClock = (time) => `${day(time)}, ${clock(time)}`;
