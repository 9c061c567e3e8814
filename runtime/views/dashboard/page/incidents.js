// What went wrong, in words. Each incident opens into its traceback and its log.
import { choose, view } from "./address.js";
import { capital, counted, dayAndClock, timeSpan, whole } from "./format.js";
import { card, cells, logBox, plainTable, withCode, withoutColours } from "./parts.js";
import { h } from "./preact.js";

const MILD = ["rolled_back", "run_ended", "not_exact", "node_lost", "kernels_relaxed", "moved_inline"];
/** @param {Incident} incident */
export const severity = (incident) => (MILD.includes(incident.kind) ? "warn" : "bad");

/** @param {number} id */
export function openIncident(id) {
  choose({ incident: id });
  /** @type {HTMLElement | null} */
  const button = document.querySelector(`#incident-${id} > button`);
  button?.scrollIntoView({ block: "center" });
  button?.focus();
}

/** @param {number} seconds */
const cost = (seconds) => (seconds < 0.05 ? "" : ` · ${timeSpan(seconds)} of training lost`);
/** @param {number | null} step */
const atStep = (step) => (step === null ? "" : ` at step ${whole(step)}`);

/** @param {Incident} incident */
function logOf({ details: shown, count }) {
  if (shown === null) return h("p", { class: "muted" }, "Waiting for the server, which has the log.");
  const { log } = shown;
  if (log === null) return h("p", { class: "muted" }, "It concerns no one job, so there is no log to show.");
  return logBox(log, log.is_of_then ? `as it ended ${count > 1 ? "the last time" : "then"}` : "as it ends now");
}

/** @param {Incident} incident */
function details(incident) {
  const { reason, gist, findings, occurrences, count } = incident;
  const stacks = incident.details?.stacks;
  /** @type {(each: Occurrence) => Child} */
  const row = ({ time, step, action, lost_secs }) =>
    h("tr", null, cells(dayAndClock(time), step ?? "–", action, timeSpan(lost_secs)));
  return h(
    "div",
    { class: "details" },
    findings.length > 0 &&
      h(
        "ul",
        { class: "findings" },
        findings.map((line) => h("li", null, withCode(capital(line)))),
      ),
    incident.details &&
      !gist.startsWith(reason) &&
      h("pre", { class: "traceback", tabindex: 0 }, withoutColours(reason)),
    stacks && [
      h("h3", { key: "stacks" }, "Where each process stood"),
      h("pre", { class: "stacks", tabindex: 0 }, stacks),
    ],
    logOf(incident),
    count > 1 && [
      h(
        "h3",
        { key: "times" },
        count > occurrences.length ? `The first time, and the last ${occurrences.length - 1}` : "Each time",
      ),
      plainTable("Each time", ["when", "step", "what troupe did", "training lost"], occurrences.map(row)),
    ],
  );
}

/**
 * @param {Incident} incident
 * @param {number} number
 * @param {boolean} sweep
 */
function entry(incident, number, sweep) {
  const { id, title, trial, step, count, gist, lost_secs, occurrences } = incident;
  const isOpen = view().get("incident") === String(id);
  const last = occurrences.at(-1);
  return h(
    "li",
    { id: `incident-${id}`, key: id },
    h(
      "button",
      { "aria-expanded": String(isOpen), onclick: () => choose({ incident: isOpen ? null : id }) },
      h("span", { class: `badge ${severity(incident)}` }, number),
      h(
        "span",
        { class: "what" },
        h("b", null, sweep && trial !== null ? `Trial ${trial}: ${title}` : title, atStep(step)),
        count > 1 && h("span", { class: "pill" }, `${whole(count)} times, until ${dayAndClock(last.time)}`),
      ),
      h("time", { class: "muted" }, dayAndClock(incident.time)),
      h("span", { class: "cause" }, withCode(gist)),
      h("span", { class: "action muted" }, withCode(capital(last.action)), cost(lost_secs)),
    ),
    isOpen && details(incident),
  );
}

/** @param {Page} page */
export function incidentList({ incidents, incident_count, sweep, outcome }) {
  const listed = incidents.reduce((sum, incident) => sum + incident.count, 0);
  const lost = incidents.reduce((sum, incident) => sum + incident.lost_secs, 0);
  const summary =
    listed < incident_count
      ? `the latest ${whole(listed)} of ${whole(incident_count)}`
      : counted(listed, "incident") + cost(lost);
  return card(
    "incidents",
    "What happened",
    listed > 0 && summary,
    listed > 0
      ? h(
          "ol",
          null,
          incidents.map((incident, index) => entry(incident, index + 1, sweep)),
        )
      : h(
          "p",
          { class: "muted" },
          outcome === "killed"
            ? "Nothing went wrong until it was killed."
            : "No crash, hang, rollback or interruption.",
        ),
  );
}
