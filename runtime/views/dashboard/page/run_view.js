// One run: is it all right, what happened, and its trials, curves, timeline, decodes and nodes.
import { addressWith, view, visit } from "./address.js";
import { rivalsChart, trialCharts } from "./charts.js";
import { decodes } from "./decodes.js";
import { figures, whereTimeWent } from "./figures.js";
import { short, whole } from "./format.js";
import { incidentList } from "./incidents.js";
import { overlayView } from "./overlay.js";
import { card, cells, pill, plainTable, seriesTint, withCode } from "./parts.js";
import { h } from "./preact.js";
import { choiceTable } from "./table.js";
import { timeline } from "./timeline.js";
import { verdictBanner } from "./verdict.js";

/** @param {TrialRow} trial */
const counts = (trial) => trial.best !== null && !["failed", "diverged"].includes(trial.outcome);

/** @param {Page} page */
function trialTable(page) {
  const swept = new Set(page.trials.flatMap((trial) => Object.keys(trial.params)));
  const chosen = page.trials.find((trial) => String(trial.trial) === view().get("trial")) ?? page.shown;
  const ranks = new Map(page.trials.map((trial, rank) => [trial, rank]));
  const mark = page.outcome === "completed" ? "winner" : "leading";
  const table = choiceTable({
    id: "trials",
    sortKey: "rank",
    rows: page.trials,
    columns: [
      { name: "trial", value: (trial) => trial.trial },
      {
        name: "best",
        value: (trial) => (counts(trial) ? ranks.get(trial) : null),
        cell: (trial) => [short(trial.best?.value), trial.trial === page.leader && counts(trial) && [" ", pill(mark)]],
      },
      { name: "outcome", value: (trial) => trial.outcome, cell: (trial) => pill(trial.outcome) },
      { name: "steps", value: (trial) => trial.step, cell: (trial) => whole(trial.step) },
      ...[...swept].map((name) => ({ name, value: (/** @type {TrialRow} */ trial) => trial.params[name] })),
    ],
    pickOf: (trial) => `${trial.trial}:${page.folder === null ? "" : view().get("run")}`,
    isChosen: (trial) => trial.trial === chosen.trial,
    open: (trial) => visit(addressWith({ trial: trial.trial, decodes: null })),
  });
  return card(
    "trials-card",
    "Trials",
    page.trials.length < page.started_trials && `the best ${whole(page.trials.length)}`,
    table,
  );
}

/** @param {Group[]} groups */
function groupTable(groups) {
  if (groups.length === 0) return false;
  const swept = Object.keys(groups[0].params);
  /** @type {(group: Group, index: number) => Child} */
  const row = ({ params, trials, mean, std, note }, index) =>
    h(
      "tr",
      { key: trials[0] },
      cells(
        index + 1,
        short(mean),
        short(std),
        trials.join(", ") + (note && ` (${note})`),
        ...swept.map((name) => short(params[name])),
      ),
    );
  return card(
    "groups",
    "Configurations",
    "ranked by their mean over seeds",
    plainTable("Configurations", ["rank", "mean", "std", "trials", ...swept], groups.map(row)),
  );
}

/** @param {NodeRow[]} nodes */
function nodeTable(nodes) {
  /** @type {(node: NodeRow) => Child} */
  const row = ({ name, labels, slots, state }) => h("tr", { key: name }, cells(name, labels.join(", "), slots, state));
  return (
    nodes.length > 0 &&
    card("nodes", "Nodes", null, plainTable("Nodes", ["node", "labels", "slots", "state"], nodes.map(row)))
  );
}

/**
 * @param {Page} page
 * @param {Verdict} verdict
 */
export function runView(page, verdict) {
  const trial = page.shown;
  if (!trial) return page.started > 0 && [verdictBanner(page, verdict), nodeTable(page.nodes)];
  const jobs = trial.lanes.toSorted(
    (one, other) => Number(one.job.startsWith("decoder")) - Number(other.job.startsWith("decoder")),
  );
  /** @type {(job: string) => string} */
  const tintOf = (job) =>
    seriesTint(
      Math.max(
        0,
        jobs.findIndex((lane) => lane.job === job),
      ),
    );
  const night = h("div", { id: "night", key: "night" }, incidentList(page), whereTimeWent(page.time, page.sweep));
  const numbers = figures(trial, page.objective, verdict.word === "running");
  const lanes = timeline(jobs, page.incidents, tintOf);
  if (!page.sweep)
    return [
      verdictBanner(page, verdict),
      numbers,
      night,
      lanes,
      trialCharts(trial, page.objective, tintOf),
      decodes(trial),
      nodeTable(page.nodes),
    ];
  const overlay = overlayView(page);
  return [
    verdictBanner(page, verdict),
    h("div", { id: "sweep", key: "sweep" }, page.objective && rivalsChart(page), trialTable(page)),
    groupTable(page.groups),
    overlay,
    h(
      "h2",
      { id: "shown" },
      `Trial ${trial.trial} `,
      pill(trial.outcome),
      h("span", { class: "muted" }, withCode(trial.why)),
    ),
    numbers,
    !overlay && trialCharts(trial, page.objective, tintOf),
    lanes,
    decodes(trial),
    night,
    nodeTable(page.nodes),
  ];
}
