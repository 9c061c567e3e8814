// All that the reader has chosen is in the address, after the #, so a view can be reloaded and shared.

/** Its keys: run, trial, pick (any number), x, log, smooth, from, to, find, sort, rank, incident, decodes and wrong. */
export const view = () => new URLSearchParams(location.hash.slice(1));

const watchers = new EventTarget();

/** @param {() => void} hear */
export function onNewView(hear) {
  addEventListener("hashchange", hear);
  watchers.addEventListener("change", hear);
}

export const redraw = () => watchers.dispatchEvent(new Event("change"));

/**
 * The address with these keys changed.
 * @param {Changes} changes
 */
export function addressWith(changes) {
  const next = view();
  for (const [key, value] of Object.entries(changes)) {
    next.delete(key);
    for (const each of [value ?? []].flat()) next.append(key, String(each));
  }
  return `#${next}`;
}

/**
 * Changes the view in place. The Back button passes over it.
 * @param {Changes} changes
 */
export function choose(changes) {
  history.replaceState(null, "", addressWith(changes));
  redraw();
}

/** @type {Changes} */
const forgotten = { trial: null, from: null, to: null, rank: null, incident: null, decodes: null, wrong: null };

/**
 * Of a run in the folder, or with null, of the folder.
 * @param {string | null} run
 */
export const addressOfRun = (run) => addressWith({ ...forgotten, run });

/** @param {string} address */
export function visit(address) {
  history.pushState(null, "", address);
  redraw();
}

/** What is ticked, each as TRIAL:RUN. A folder shows them all, and a run only its own trials. */
export function picks() {
  const all = view()
    .getAll("pick")
    .filter((pick) => pick.includes(":"));
  const run = view().get("run");
  return run === null ? all : all.filter((pick) => /^\d/.test(pick) && pick.slice(pick.indexOf(":") + 1) === run);
}

export const MOST_PICKS = 24;

/**
 * A whole run is ticked only in the folder's list, which also shows in place of a run that is gone.
 * @param {string} pick
 */
export function togglePick(pick) {
  const all = view().getAll("pick");
  const pickedNow = all.includes(pick) ? all.filter((each) => each !== pick) : [...all, pick];
  choose({ pick: pickedNow, ...(pick.startsWith(":") && { run: null }) });
}

/** The part of the view that the server's answer depends on. */
export function question() {
  const keys = ["run", "trial", "x", "from", "to", "incident", "decodes"];
  const asked = new URLSearchParams([...view()].filter(([key]) => keys.includes(key)));
  for (const pick of picks()) asked.append("pick", pick);
  return String(asked);
}
