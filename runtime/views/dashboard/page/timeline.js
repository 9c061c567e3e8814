// What each job did when, by the clock, with a flag for each incident.

import { clock, day, dayAndClock, timeSpan } from "./format.js";
import { openIncident, severity } from "./incidents.js";
import { card } from "./parts.js";
import { h } from "./preact.js";
import { TIME_STEPS } from "./scale.js";

const FLAG_ROWS = 4;
const FLAG_HEIGHT = 22;
const BADGE_WIDTH = 24;
const OVERHANG = 9; // A badge is centred on its time.

/**
 * Gives each flag a row in which it covers no other, with its words if they fit, and otherwise as a bare number.
 * @param {Flag[]} flags
 * @param {number} width
 * @param {number} withWords
 */
function layOut(flags, width, withWords) {
  const rows = Array.from({ length: FLAG_ROWS }, () => /** @type {PlacedFlag[]} */ ([]));
  /** @type {(flag: Flag, size: number) => boolean} */
  const place = (flag, size) => {
    const turned = flag.at + size > width && flag.at > width / 2;
    const length = Math.min(size, OVERHANG + (turned ? flag.at : width - flag.at));
    const [from, to] = turned
      ? [flag.at + OVERHANG - length, flag.at + OVERHANG]
      : [flag.at - OVERHANG, flag.at - OVERHANG + length];
    const row = rows.findIndex((taken) => taken.every((other) => other.to + 8 < from || to + 8 < other.from));
    if (row >= 0) rows[row].push({ ...flag, row, from, to, turned });
    return row >= 0;
  };
  // The first time of each incident has the first claim to the room.
  flags
    .toSorted((one, other) => Number(other.isFirst) - Number(one.isFirst))
    .forEach((flag, index) => {
      if (index >= withWords || !place(flag, Math.min(300, width * 0.6))) place({ ...flag, words: "" }, BADGE_WIDTH);
    });
  return rows.flat();
}

/**
 * Words give way until every incident has its number.
 * @param {Flag[]} flags
 * @param {number} width
 */
function bestLayOut(flags, width) {
  const incidents = flags.filter((flag) => flag.isFirst).length;
  for (let withWords = Math.min(incidents, 12); ; withWords--) {
    const placed = layOut(flags, width, withWords);
    if (withWords === 0 || placed.filter((flag) => flag.isFirst).length === incidents) return placed;
  }
}

/**
 * @param {Lane} lane
 * @param {{ tint: string, share: (time: number) => number, width: number, incidents: Incident[] }} options
 */
function lane({ job, spans, marks }, { tint, share, width, incidents }) {
  /** @type {(time: number) => string} */
  const at = (time) => `${100 * share(time)}%`;
  const flags = marks.flatMap((mark, place) => {
    const index = incidents.findIndex((incident) => incident.id === mark.incident);
    if (index < 0) return [];
    const isFirst = marks.findIndex((other) => other.incident === mark.incident) === place;
    const incident = incidents[index];
    return [
      {
        incident,
        number: index + 1,
        isFirst,
        time: mark.time,
        at: width * share(mark.time),
        words: `${clock(mark.time)} ${incident.gist.replaceAll("`", "")}`,
      },
    ];
  });
  const placed = bestLayOut(flags, width);
  /** @type {(flag: PlacedFlag) => Child} */
  const flag = ({ incident, number, words, time, row, from, to, turned }) =>
    h(
      "button",
      {
        key: time,
        class: `flag ${severity(incident)} ${turned ? "turned" : ""}`,
        tabindex: -1, // The list of incidents has the same for the keyboard.
        title: `${dayAndClock(time)}: ${incident.gist}`,
        onclick: () => openIncident(incident.id),
        style: {
          [turned ? "right" : "left"]: `${100 * (turned ? 1 - share(time) : share(time))}%`,
          "max-width": `${to - from}px`,
          "--rise": `${row * FLAG_HEIGHT + 4}px`,
        },
      },
      h("span", { class: `badge ${severity(incident)}` }, number),
      words && h("span", { class: "words" }, words),
    );
  /** @type {(span: Span) => Child} */
  const span = ({ kind, text, start, end, share: busy }) =>
    h("i", {
      class: kind,
      title: `${clock(start)} ${text}: ${timeSpan(end - start)}`,
      style: { left: at(start), width: `${100 * (share(end) - share(start))}%`, opacity: Math.max(0.35, busy) },
    });
  /** @type {(mark: LaneMark) => Child} */
  const mark = ({ kind, text, time }) =>
    h("b", { class: `mark ${kind}`, title: `${dayAndClock(time)}: ${text}`, style: { left: at(time) } });
  const rows = Math.max(0, ...placed.map(({ row }) => row + 1));
  return h(
    "div",
    { key: job, class: "job" },
    h("span", { class: "name" }, job),
    h(
      "div",
      { class: "lane", style: { "--lane": `var(--${tint})`, "margin-top": `${rows * FLAG_HEIGHT}px` } },
      spans.map(span),
      marks.map(mark),
      placed.map(flag),
    ),
  );
}

/**
 * @param {number} start
 * @param {number} end
 * @param {(time: number) => number} share
 * @param {number} width
 */
function axis(start, end, share, width) {
  const step = TIME_STEPS.find((each) => (width * each) / (end - start) >= 80) ?? end - start;
  const offset = -60 * new Date(1000 * start).getTimezoneOffset();
  const ticks = [];
  for (let time = Math.ceil((start + offset) / step) * step - offset; time <= end; time += step) ticks.push(time);
  /** @type {(time: number) => string} */
  const label = (time) => ((time + offset) % 86400 === 0 ? day(time) : clock(time).slice(0, step < 60 ? 8 : 5));
  /** @type {(time: number) => boolean} */
  const fits = (time) => width * Math.min(share(time), 1 - share(time)) > 26;
  return h(
    "div",
    { class: "job" },
    h("span", null),
    h(
      "div",
      { class: "axis muted" },
      ticks.filter(fits).map((time) => h("span", { style: { left: `${100 * share(time)}%` } }, label(time))),
    ),
  );
}

/**
 * @param {Lane[]} lanes
 * @param {Incident[]} incidents
 * @param {(job: string) => string} tintOf
 */
export function timeline(lanes, incidents, tintOf) {
  const times = lanes.flatMap(({ spans, marks }) => [
    ...spans.flatMap((span) => [span.start, span.end]),
    ...marks.map((mark) => mark.time),
  ]);
  if (times.length === 0) return null;
  const start = times.reduce((one, other) => Math.min(one, other));
  const end = times.reduce((one, other) => Math.max(one, other), start + 1e-3);
  /** @type {(time: number) => number} */
  const share = (time) => (time - start) / (end - start);
  // As page.css lays it out. Flags are placed before there is anything to measure.
  const room = Math.min(document.documentElement.clientWidth, 1440);
  const width = room > 700 ? room - 200 : room - 50;
  /** @type {(className: string, text: string) => Child} */
  const key = (className, text) => h("span", null, h("i", { class: className }), text);
  return card(
    "timeline",
    "Timeline",
    `${dayAndClock(start)} to ${dayAndClock(end)}`,
    lanes.map((each) => lane(each, { tint: tintOf(each.job), share, width, incidents })),
    axis(start, end, share, width),
    h(
      "p",
      { class: "key muted" },
      key("working", "working"),
      key("loading", "loading"),
      key("waiting", "waiting"),
      key("hung", "hung"),
      key("restart", "restart"),
    ),
  );
}
