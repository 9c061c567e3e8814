// A trial's headline numbers, and where its time went.

import { counted, percent, rounded, short, spoken, timeSpan, whole } from "./format.js";
import { card, swatch } from "./parts.js";
import { h } from "./preact.js";

/** @param {Times} time */
const total = (time) => Object.values(time).reduce((sum, seconds) => sum + seconds, 0);

/**
 * @param {Shown} trial
 * @param {Objective} objective
 * @param {boolean} isMoving
 */
export function figures(trial, objective, isMoving) {
  /** @type {(label: string, value: string, below: Child) => Child} */
  const figure = (label, value, below) =>
    h(
      "div",
      { class: "card" },
      h("div", { class: "muted" }, label),
      h("div", { class: "figure" }, value),
      h("div", { class: "muted" }, below),
    );
  const done = trial.last_step ? Math.min(1, trial.step / trial.last_step) : 0;
  const speed = trial.steps_per_sec;
  const left = () =>
    trial.last_step ? `${timeSpan((trial.last_step - trial.step) / speed)} left` : "the end is not known yet";
  return h(
    "div",
    { id: "figures", key: "figures" },
    figure(
      trial.last_step ? `step, of ${whole(trial.last_step)}` : "step",
      whole(trial.step),
      h("div", { class: "bar" }, h("i", { style: { width: `${100 * done}%`, background: "var(--series-0)" } })),
    ),
    figure(
      trial.best ? `best, at step ${whole(trial.best.step)}` : "best",
      short(trial.best?.value),
      objective?.name ?? "no objective",
    ),
    figure("training loss", short(trial.loss), "at the last log step"),
    figure(
      "steps a second",
      speed ? rounded(speed, 3) : "–",
      isMoving && trial.outcome === "running" && speed ? left() : "when it last trained",
    ),
    figure(
      "goodput",
      percent(total(trial.time) ? trial.time.training / total(trial.time) : null),
      `${counted(trial.rollbacks, "rollback")}, ${counted(trial.lost_jobs, "lost job")}`,
    ),
  );
}

/** @type {Record<string, string>} */
const TINTS = {
  training: "series-0",
  checkpoint_stalls: "series-2",
  waiting_for_evalers: "series-1",
  waiting_for_rungs_and_nodes: "series-5",
  restarts: "bad",
  repeated_steps: "warn",
  discarded_steps: "series-3",
};

/**
 * @param {Times} time
 * @param {boolean} sweep
 */
export function whereTimeWent(time, sweep) {
  const all = total(time);
  const parts = Object.entries(time).filter(([, seconds]) => seconds > 0);
  /** @type {(use: string) => string} */
  const tint = (use) => TINTS[use] ?? "faint";
  return card(
    "time",
    "Where the time went",
    `${timeSpan(all)}${sweep ? ", all trials together" : " of running"}`,
    h(
      "div",
      { class: "bar thick" },
      parts.map(([use, seconds]) =>
        h("i", { key: use, style: { flex: seconds / all, background: `var(--${tint(use)})` } }),
      ),
    ),
    h(
      "table",
      null,
      h(
        "tbody",
        null,
        parts.map(([use, seconds]) =>
          h(
            "tr",
            { key: use },
            h("td", null, swatch(tint(use)), spoken(use)),
            h("td", { class: "number muted" }, timeSpan(seconds)),
            h("td", { class: "number" }, percent(seconds / all)),
          ),
        ),
      ),
    ),
  );
}
