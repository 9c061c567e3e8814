// A folder's runs, with the settings in which they differ.
import { addressOfRun, view, visit } from "./address.js";
import { counted, dayAndClock, percent, rounded, tally, whole } from "./format.js";
import { overlayView } from "./overlay.js";
import { card, pill } from "./parts.js";
import { h } from "./preact.js";
import { choiceTable } from "./table.js";

const MOST_SETTINGS = 12;

/**
 * A value that a sweep has drawn has 17 digits.
 * @param {string} text
 */
const brief = (text) => (/^-?\d+\.\d{8,}(e[-+]?\d+)?$/.test(text) ? rounded(Number(text)) : text);

/**
 * Those that tell the most runs apart.
 * @returns {Column<RunRow>[]}
 * @param {RunRow[]} runs
 */
function settingColumns(runs) {
  /** @type {Map<string, Set<string>>} */
  const values = new Map();
  for (const run of runs)
    for (const [key, value] of Object.entries(run.settings ?? {}))
      values.set(key, (values.get(key) ?? new Set()).add(value));
  return [...values.keys()]
    .sort((one, other) => values.get(other).size - values.get(one).size || one.localeCompare(other))
    .slice(0, MOST_SETTINGS)
    .map((name) => ({ name, value: (run) => run.settings?.[name], cell: (run) => brief(run.settings?.[name] ?? "–") }));
}

/** @param {Page} page */
export function folderView(page) {
  // Live runs all move all the time, and would never keep their places.
  /** @type {(run: RunRow) => number} */
  const recency = (run) => (run.outcome === "running" ? Number.MAX_VALUE : (run.moved ?? 0));
  const runs = page.runs.toSorted((one, other) => recency(other) - recency(one));
  const objectives = new Set(runs.map((run) => run.objective).filter(Boolean));
  const table = choiceTable({
    id: "runs",
    rows: runs,
    columns: [
      {
        name: "run",
        value: (run) => run.dir,
        cell: (run) => [
          h("b", null, run.dir),
          run.sweep && h("span", { class: "muted" }, ` ${counted(run.trials, "trial")}`),
        ],
      },
      { name: "outcome", value: (run) => run.verdict, cell: (run) => pill(run.verdict, { title: run.reason }) },
      { name: "best", value: (run) => run.best?.value },
      ...(objectives.size > 1 ? [{ name: "by", value: (/** @type {RunRow} */ run) => run.objective }] : []),
      { name: "step", value: (run) => run.step, cell: (run) => (run.moved ? whole(run.step) : "–") },
      { name: "incidents", value: (run) => run.incidents || null },
      { name: "goodput", value: (run) => run.goodput, cell: (run) => percent(run.goodput) },
      { name: "last moved", value: (run) => run.moved, cell: (run) => (run.moved ? dayAndClock(run.moved) : "–") },
      ...settingColumns(runs),
    ],
    pickOf: (run) => `:${run.dir}`,
    open: (run) => visit(addressOfRun(run.dir)),
  });
  return [
    view().has("run") &&
      !runs.some((run) => run.dir === view().get("run")) &&
      h("pre", { id: "missing", class: "card problem" }, `There is no run named ${view().get("run")} here.`),
    card(
      "runs-card",
      [counted(runs.length, "run"), objectives.size === 1 && `, by ${[...objectives][0]}`],
      tally(runs.map((run) => run.verdict)),
      table,
    ),
    overlayView(page),
  ];
}
