// Is it all right? The first thing on a run's page.

import { capital, counted, dayAndClock, spoken, tally, whole } from "./format.js";
import { openIncident } from "./incidents.js";
import { logBox, withCode } from "./parts.js";
import { h } from "./preact.js";

/**
 * A run cannot be called running on the word of a server that has fallen silent.
 * @param {Page} page
 * @param {number | null} silentSince
 */
export function verdictOf(page, silentSince) {
  if (!silentSince || page.outcome !== "running") return page.verdict;
  return {
    word: "silent",
    reason: `no progress has been seen since ${dayAndClock(page.moved)}, because the server does not answer`,
    advice: "`troupe status` tells whether the run is still going",
  };
}

/**
 * A sweep's incidents are far down its page.
 * @param {Page} page
 */
function sweepSummary({ trials, started_trials, incidents, incident_count }) {
  const jump =
    incidents.length > 0 &&
    h("button", { class: "link", onclick: () => openIncident(incidents[0].id) }, counted(incident_count, "incident"));
  return h(
    "p",
    { key: "sweep", class: "key" },
    trials.length === started_trials && h("span", null, tally(trials.map((trial) => trial.outcome))),
    jump,
  );
}

/**
 * @param {Page} page
 * @param {Verdict} verdict
 */
export function verdictBanner(page, { word, reason, advice, command }) {
  const trial = page.shown;
  const extent = page.sweep
    ? `, with ${whole(page.started_trials)} of ${counted(page.planned_trials, "trial")} started`
    : trial && ` at step ${whole(trial.step)}${trial.last_step > trial.step ? ` of ${whole(trial.last_step)}` : ""}`;
  const isLong = reason.includes("\n");
  // The server's clock may be in another time zone than the reader's.
  const why = (isLong ? page.gist : reason).replace(page.moved_text, dayAndClock(page.moved));
  return h(
    "section",
    { id: "verdict", class: `card ${word}` },
    h(
      "header",
      null,
      h("h2", null, capital(spoken(word)), extent),
      h("div", { class: "aside" }, `started ${dayAndClock(page.started)} · last updated ${dayAndClock(page.moved)}`),
    ),
    page.sweep && sweepSummary(page),
    reason && h("p", { key: "reason" }, h("b", null, "Why: "), withCode(why)),
    isLong && h("details", null, h("summary", null, "In full"), h("pre", { tabindex: 0 }, reason)),
    advice && h("p", { key: "advice", class: "muted" }, withCode(capital(advice)), command ? ". For example:" : "."),
    command && h("pre", { class: "command" }, command),
    page.notes.map((note) => h("p", { class: "note" }, withCode(capital(note)), ".")),
    page.last_log && h("div", null, logBox(page.last_log, "as it ends")),
  );
}
