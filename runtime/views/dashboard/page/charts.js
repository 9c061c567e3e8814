// Which charts there are, for one trial or for several, and the controls that they share.
import { choose, picks, view } from "./address.js";
import { plot, zoomTo } from "./chart.js";
import { counted, short } from "./format.js";
import { chartOptions, nearest } from "./lines.js";
import { card, seriesTint, swatch } from "./parts.js";
import { h } from "./preact.js";

const MOST_DOTS = 60;
/** @type {Pick<Curve, "steps" | "secs">} */
const NO_CURVE = { steps: [], secs: [] };

/** @param {number} chartCount */
function toolbar(chartCount) {
  const { byTime, log, smooth, zoom } = chartOptions();
  /** @type {(id: string, text: string, isOn: boolean, changes: Changes) => Child} */
  const toggle = (id, text, isOn, changes) =>
    h("button", { id, "aria-pressed": String(isOn), onclick: () => choose(changes) }, text);
  return h(
    "div",
    { id: "toolbar", role: "group", "aria-label": "How the charts are drawn" },
    h(
      "span",
      { class: "joined" },
      toggle("by-steps", "Steps", !byTime, { x: null, from: null, to: null }),
      toggle("by-time", "Time", byTime, { x: "time", from: null, to: null }),
    ),
    toggle("log", "Log scale", log, { log: log ? null : 1 }),
    h(
      "label",
      null,
      "Smoothing",
      h("input", {
        id: "smooth",
        type: "range",
        min: 0,
        max: 0.99,
        step: 0.03,
        value: String(smooth),
        oninput: ({ target }) => choose({ smooth: Number(target.value) || null }),
      }),
      h("output", null, smooth.toFixed(2)),
    ),
    // Never `disabled`, which would take the focus from it.
    h(
      "button",
      { id: "unzoom", "aria-disabled": String(!zoom), onclick: () => zoomTo(null) },
      zoom ? "Show all" : "Drag to zoom",
    ),
    (chartCount > 6 || view().has("find")) &&
      h("input", {
        id: "find",
        type: "search",
        placeholder: "Find a chart",
        "aria-label": "Find a chart",
        value: view().get("find") ?? "",
        oninput: ({ target }) => choose({ find: target.value || null }),
      }),
  );
}

/** @param {Card} card */
function chartCard({ title, series, marks }) {
  /** @type {(series: Styled) => Child} */
  const entry = ({ name, tint, latest }) => h("span", null, swatch(tint), name, h("b", null, short(latest)));
  return h(
    "section",
    { key: title, class: "card" },
    h("header", null, h("h2", null, title)),
    plot(title, series, marks),
    h("p", { class: "key muted" }, series.map(entry)),
  );
}

/**
 * @param {Card[]} charts
 * @param {number} leftOut
 */
function chartGrid(charts, leftOut) {
  const wanted = (view().get("find") ?? "").toLowerCase();
  const found = charts.filter(({ title }) => title.toLowerCase().includes(wanted));
  return [
    toolbar(charts.length),
    h("div", { id: "charts" }, found.map(chartCard)),
    found.length === 0 &&
      h(
        "p",
        { key: "none", class: "muted" },
        wanted ? "No chart has that in its name." : "Nothing has been logged yet.",
      ),
    leftOut > 0 &&
      h(
        "p",
        { key: "more", class: "muted" },
        `There is no room for ${counted(leftOut, "more value")}. troupe.open() has them all.`,
      ),
  ];
}

/**
 * @param {Series} series
 * @param {string} metric
 */
function styled(series, metric) {
  const trains = series.name === "trainer";
  const count = series.steps.length;
  return {
    ...series,
    width: trains ? 1.25 : 1.75,
    dots: count <= (trains ? 1 : MOST_DOTS),
    noisy: trains && metric !== "learning rate",
  };
}

/**
 * The loss first, then the objective, and what troupe itself measures last.
 * @param {Charts} charts
 * @param {string | undefined} objectiveMetric
 */
function inOrder({ logged, measured }, objectiveMetric) {
  /** @type {(chart: ChartData) => number} */
  const rank = ({ metric }) =>
    metric === "loss" ? 0 : metric === objectiveMetric ? 1 : metric === "learning rate" ? 3 : 2;
  return [...logged.toSorted((one, other) => rank(one) - rank(other)), ...measured];
}

/** @param {Shown} trial */
function marksOf(trial) {
  const steps = trial.rolled_back_to.map((step) => ({ step, label: "rollback", tint: "warn" }));
  steps.push(...trial.phases_after.map((step, before) => ({ step, label: `phase ${before + 2}`, tint: "good" })));
  steps.push(...trial.changed_after.map((step) => ({ step, label: "inputs changed", tint: "warn" })));
  if (trial.best) steps.unshift({ step: trial.best.step, label: "best", tint: "good" });
  if (trial.forked_at !== null) steps.unshift({ step: trial.forked_at, label: "fork", tint: "muted" });
  return placed(steps, trial);
}

/**
 * @param {{ step: number, label: string, tint: string }[]} marks
 * @param {Charts} charts
 * @returns {Mark[]}
 */
function placed(marks, { measured }) {
  const { steps, secs } = measured[0]?.series[0] ?? NO_CURVE;
  return marks.map((mark) => ({ ...mark, at: chartOptions().byTime ? secs[nearest(steps, mark.step)] : mark.step }));
}

/**
 * @param {Shown} trial
 * @param {Objective} objective
 * @param {(job: string) => string} tintOf
 */
export function trialCharts(trial, objective, tintOf) {
  const marks = marksOf(trial);
  /** @type {(chart: ChartData) => Card} */
  const chart = ({ metric, series }) => ({
    title: metric,
    marks,
    series: series.map((each) => ({ ...styled(each, metric), tint: tintOf(each.name) })),
  });
  return chartGrid(inOrder(trial, objective?.metric).map(chart), trial.metrics_left_out);
}

/** Most often two or three are ticked, so the first colours are those furthest apart. */
const PICK_TINTS = [0, 4, 1, 3, 2, 6, 5, 7, 8, 9, 10, 11];
/** @type {(string | null)[]} Who has each colour. One that is given up is taken by the next to be ticked. */
let tinted = [];

/** @param {string} pick */
export function pickTint(pick) {
  const ticked = picks();
  tinted = tinted.map((each) => (ticked.includes(each) ? each : null));
  for (const each of ticked.filter((one) => !tinted.includes(one))) tinted[[...tinted, null].indexOf(null)] = each;
  return seriesTint(PICK_TINTS[Math.max(0, tinted.indexOf(pick)) % PICK_TINTS.length]);
}

/** @param {Picked} picked */
export function pickName({ dir, sweep, trial }) {
  return !sweep ? dir : dir && !view().has("run") ? `${dir}, trial ${trial}` : `trial ${trial}`;
}

/**
 * A chart for each metric of each job, with a line for each of the ticked.
 * @param {Picked[]} overlay
 */
export function overlaidCharts(overlay) {
  /** @type {Map<string, Card>} */
  const charts = new Map();
  const marks = overlay.flatMap((picked) =>
    placed(picked.forked ? [{ step: picked.forked.step, label: "fork", tint: pickTint(picked.pick) }] : [], picked),
  );
  for (const picked of overlay)
    for (const { metric, series } of inOrder(picked, picked.objective?.split("/").slice(1).join("/")))
      for (const each of series) {
        const title = `${each.name}/${metric}`;
        if (!charts.has(title)) charts.set(title, { title, series: [], marks });
        charts.get(title).series.push({ ...styled(each, metric), name: pickName(picked), tint: pickTint(picked.pick) });
      }
  return chartGrid([...charts.values()], Math.max(...overlay.map((picked) => picked.metrics_left_out)));
}

/**
 * The objective of a sweep's leading trials, with the one that is shown on top.
 * @param {Page} page
 */
export function rivalsChart({ rivals, shown, objective }) {
  /** @type {(rival: Rival) => boolean} */
  const isShown = (rival) => rival.trial === shown.trial;
  const series = rivals
    .toSorted((one, other) => Number(isShown(one)) - Number(isShown(other)) || one.trial - other.trial)
    .map((rival) => ({
      ...rival,
      name: `trial ${rival.trial}`,
      tint: isShown(rival) ? "series-0" : "faint",
      width: isShown(rival) ? 2.5 : 1,
      dots: rival.secs.length <= 12,
    }));
  return card("rivals", objective.name, [swatch("series-0"), `trial ${shown.trial}`], plot(objective.name, series));
}
