// A decoder's rows, at any step that it has decoded.
import { choose, view } from "./address.js";
import { counted, rounded, short, whole } from "./format.js";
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
 * @param {number} trial
 * @param {DecodedRow} row
 * @param {string} column
 */
function content({ job, step, stamp }, trial, { row, cells: all }, column) {
  const { kind, text } = Object.hasOwn(all, column) ? all[column] : { kind: "text", text: "" };
  if (kind === "text") return text;
  const place = { run: view().get("run") ?? "", trial, job, decodes: step, row, column, stamp };
  const src = `media?${new URLSearchParams(Object.entries(place).map(([key, value]) => [key, String(value)]))}`;
  const label = `${column} of row ${row}`;
  return kind === "image"
    ? h("img", { src, alt: label, loading: "lazy" })
    : h("audio", { src, controls: true, preload: "none", "aria-label": label });
}

/**
 * @param {Decodes} decodes
 * @param {number} trial
 * @param {DecodedRow[]} rows
 */
function rowTable(decodes, trial, rows) {
  const { job, columns, answer, regresses } = decodes;
  const largest = Math.max(0, ...rows.map(({ error }) => (typeof error === "number" ? Math.abs(error) : 0)));
  /** @type {(row: DecodedRow) => Child} */
  const line = (row) => {
    const isWrong = !regresses && row.is_right === false;
    /** @type {(column: string) => Child} */
    const cell = (column) => {
      const isAnswer = column === (answer || columns.at(-1));
      const properties = { class: isAnswer && "prediction", "aria-description": isAnswer && isWrong ? "wrong" : null };
      return h("td", properties, content(decodes, trial, row, column));
    };
    return h(
      "tr",
      { key: row.offset, class: isWrong && "wrong" },
      cells(row.row),
      columns.map(cell),
      regresses && errorCell(row.error, largest),
    );
  };
  return plainTable(`The rows of ${job}`, ["row", ...columns, ...(regresses ? ["error"] : [])], rows.map(line));
}

/**
 * @param {Decodes} decodes
 * @param {number | undefined} best
 */
function stepChoice({ job, step, steps }, best) {
  // Until the server answers, the choice has to stay as it was made, or an arrow key could not get past it.
  const asked = Number(view().get("decodes") ?? NaN);
  const chosen = steps.includes(asked) ? asked : step;
  /** @type {(text: string, label: string, by: number) => Child} */
  const mover = (text, label, by) => {
    const next = steps[steps.indexOf(chosen) + by];
    const properties = { "aria-label": label, "aria-disabled": String(next === undefined) };
    return h("button", { ...properties, onclick: () => choose({ decodes: next ?? chosen }) }, text);
  };
  return [
    mover("‹", "An earlier checkpoint", -1),
    h(
      "select",
      {
        "aria-label": `The step that ${job} is shown at`,
        value: String(chosen),
        onchange: ({ target }) => choose({ decodes: target.value }),
      },
      steps.map((each) =>
        h("option", { key: each, value: String(each) }, `step ${whole(each)}${each === best ? ", the best" : ""}`),
      ),
    ),
    mover("›", "A later checkpoint", 1),
  ];
}

/**
 * How many rows are shown, and how many are wrong.
 * @param {Decodes} decodes
 * @param {number} shown
 * @param {boolean} onlyWrong
 */
function tally({ rows, judged, wrong, regresses, is_whole }, shown, onlyWrong) {
  const of = onlyWrong ? counted(wrong, "wrong row") : counted(rows, "row");
  const toggle = h(
    "button",
    { class: "link", onclick: () => choose({ wrong: onlyWrong ? null : 1 }) },
    onlyWrong ? "Show all" : `Show the ${whole(wrong)} wrong`,
  );
  return h(
    "p",
    { class: "tally key muted" },
    h("span", null, `${whole(shown)} of ${is_whole ? "" : "the first "}${of}`),
    !regresses && wrong > 0 && toggle,
    !regresses && judged > 0 && wrong === 0 && h("span", null, "None is wrong."),
    judged === 0 &&
      h("span", null, "To mark wrong rows, yield prediction with reference, target or label, or yield correct."),
  );
}

/**
 * @param {Decodes} decodes
 * @param {Shown} trial
 */
function decoder(decodes, trial) {
  const { job, step, steps, metrics, exists, regresses, wrong } = decodes;
  const best = trial.best?.step;
  const onlyWrong = view().has("wrong") && wrong > 0 && !regresses;
  const rows = onlyWrong ? decodes.first_wrong_rows : decodes.first_rows;
  const isStandIn = best !== undefined && !view().has("decodes") && !steps.includes(best);
  return card(
    `decodes-${job}`,
    job,
    stepChoice(decodes, best),
    isStandIn &&
      h("p", { class: "muted" }, `The best step, ${whole(best)}, was not decoded. This is step ${whole(step)}.`),
    h(
      "p",
      { class: "key muted" },
      Object.entries(metrics).map(([name, value]) => h("span", null, name, h("b", null, short(value)))),
    ),
    rows.length > 0
      ? [rowTable(decodes, trial.trial, rows), tally(decodes, rows.length, onlyWrong)]
      : h("p", { class: "muted" }, exists ? "No rows." : "Its file for this step is gone."),
  );
}

/** @param {Shown} trial */
export const decodes = (trial) =>
  trial.decodes.length > 0 &&
  h(
    "div",
    { id: "decodes", key: "decodes" },
    trial.decodes.map((each) => decoder(each, trial)),
  );
