// A decoder's first rows, at any step that it has decoded.
import { choose, view } from "./address.js";
import { rounded, short, whole } from "./format.js";
import { card, cells, plainTable } from "./parts.js";
import { h } from "./preact.js";

/**
 * @param {Value} error
 * @param {number} largest
 */
function errorCell(error, largest) {
  if (typeof error !== "number") return h("td", null, short(error));
  return h(
    "td",
    { class: "error" },
    h("span", null, rounded(error, 3)),
    h("i", { style: { width: `${largest ? (48 * Math.abs(error)) / largest : 0}px` } }),
  );
}

/**
 * @param {Decodes} decodes
 * @param {number | undefined} best
 */
function decoder({ job, step, steps, metrics, regresses, rows }, best) {
  const hasReferences = rows.some((row) => row.reference);
  const hasRest = rows.some((row) => row.rest);
  const largest = Math.max(0, ...rows.map(({ error }) => (typeof error === "number" ? Math.abs(error) : 0)));
  /** @type {(row: DecodedRow) => Child} */
  const line = ({ row, reference, prediction, rest, matches, error }) => {
    const isWrong = !regresses && matches === false;
    return h(
      "tr",
      { class: isWrong && "wrong" },
      cells(row),
      hasReferences && cells(reference),
      h("td", { class: "prediction", "aria-description": isWrong ? "wrong" : null }, prediction),
      regresses && errorCell(error, largest),
      hasRest && cells(rest),
    );
  };
  // Until the server answers, the choice has to stay as it was made, or an arrow key could not get past it.
  const asked = Number(view().get("decodes") ?? NaN);
  const choice = h(
    "select",
    {
      "aria-label": `The step that ${job} is shown at`,
      value: String(steps.includes(asked) ? asked : step),
      onchange: ({ target }) => choose({ decodes: target.value }),
    },
    steps.map((each) =>
      h("option", { key: each, value: String(each) }, `step ${whole(each)}${each === best ? ", the best" : ""}`),
    ),
  );
  const headings = [
    "row",
    hasReferences && "reference",
    "prediction",
    regresses && "error",
    hasRest && "the rest",
  ].filter(Boolean);
  return card(
    `decodes-${job}`,
    job,
    choice,
    h(
      "p",
      { class: "key muted" },
      Object.entries(metrics).map(([name, value]) => h("span", null, name, h("b", null, short(value)))),
    ),
    rows.length > 0
      ? plainTable(`The rows of ${job}`, headings, rows.map(line))
      : h("p", { class: "muted" }, "Its file for this step is gone."),
  );
}

/** @param {Shown} trial */
export const decodes = (trial) =>
  trial.decodes.length > 0 &&
  h(
    "div",
    { id: "decodes", key: "decodes" },
    trial.decodes.map((each) => decoder(each, trial.best?.step)),
  );
