// A folder's runs, with the settings in which they differ.
import { addressOfRun, view, visit } from "./address.js";
import { brief, counted, dayAndClock, origin, percent, tally, whole } from "./format.js";
import { overlayView } from "./overlay.js";
import { card, pill } from "./parts.js";
import { h } from "./preact.js";
import { choiceTable } from "./table.js";

const MOST_SETTINGS = 12;

/** @param {RunRow} run */
const verdictOf = (run) => (run.is_read ? run.verdict : "reading");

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
    sortKey: "sort",
    rows: runs,
    columns: [
      {
        name: "run",
        value: (run) => run.dir,
        cell: (run) => [
          h("b", { title: run.dir }, run.dir),
          run.sweep && h("span", { class: "muted" }, ` ${counted(run.trials, "trial")}`),
        ],
      },
      { name: "outcome", value: verdictOf, cell: (run) => pill(verdictOf(run), { title: run.reason }) },
      { name: "best", value: (run) => run.best?.value },
      ...(objectives.size > 1 ? [{ name: "by", value: (/** @type {RunRow} */ run) => run.objective }] : []),
      { name: "step", value: (run) => run.step, cell: (run) => (run.moved ? whole(run.step) : "–") },
      { name: "incidents", value: (run) => run.incidents || null },
      { name: "goodput", value: (run) => run.goodput, cell: (run) => percent(run.goodput) },
      { name: "last updated", value: (run) => run.moved, cell: (run) => (run.moved ? dayAndClock(run.moved) : "–") },
      ...(runs.some(origin) ? [{ name: "forked from", value: origin }] : []),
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
      tally(runs.map(verdictOf)),
      runs.length > 0 ? table : h("p", { class: "muted" }, "There is no run here yet. One that starts will show."),
    ),
    overlayView(page),
  ];
}
