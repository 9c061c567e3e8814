// A table whose rows can be sorted, opened and ticked. Its rows are one stop for the Tab key, as its headings are, and
// arrows move among them.
import { choose, MOST_PICKS, picks, redraw, togglePick, view } from "./address.js";
import { pickTint } from "./charts.js";
import { short } from "./format.js";
import { h } from "./preact.js";

const stops = new Map(); // For each table, the row that last had the focus.

/**
 * @param {unknown} one
 * @param {unknown} other
 */
function compare(one, other) {
  const numbers = [one, other].map((value) =>
    typeof value === "number" || /^-?[\d.]+(e[-+]?\d+)?$/.test(String(value)) ? Number(value) : NaN,
  );
  return numbers.some(Number.isNaN)
    ? short(one).localeCompare(short(other), "en", { numeric: true })
    : numbers[0] - numbers[1];
}

/**
 * The address has "+NAME" or "-NAME" under that key.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {string} key
 */
function sortOrder(columns, key) {
  const sort = view().get(key) ?? "";
  return { column: columns.find(({ name }) => name === sort.slice(1)), sign: sort.startsWith("-") ? -1 : 1 };
}

/**
 * @param {KeyboardEvent} event
 * @param {() => void} open
 * @param {() => void} tick
 */
function onRowKey(event, open, tick) {
  const row = /** @type {HTMLTableRowElement} */ (event.currentTarget);
  const { rows } = /** @type {HTMLTableSectionElement} */ (row.parentNode);
  /** @type {(by: number) => void} */
  const go = (by) => rows[Math.min(rows.length - 1, Math.max(0, row.sectionRowIndex + by))].focus();
  /** @type {Record<string, number>} */
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
  const act = event.key in moves ? () => go(moves[event.key]) : { Enter: open, " ": tick }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
}

/** @param {KeyboardEvent} event */
function onHeadingKey(event) {
  const heading = /** @type {HTMLElement} */ (event.currentTarget);
  const next = { ArrowLeft: heading.previousElementSibling, ArrowRight: heading.nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
}

/**
 * `pickOf` tells rows apart.
 * @template Row
 * @param {{ id: string, sortKey: string, columns: Column<Row>[], rows: Row[], pickOf: (row: Row) => string,
 *   isChosen?: (row: Row) => boolean, open: (row: Row) => void }} table
 */
export function choiceTable({ id, sortKey, columns, rows, pickOf, isChosen = () => false, open }) {
  const { column, sign } = sortOrder(columns, sortKey);
  /** @type {(row: Row) => number} */
  const isAbsent = (row) => Number((column.value(row) ?? null) === null);
  const sorted = column
    ? rows.toSorted(
        (one, other) => isAbsent(one) - isAbsent(other) || sign * compare(column.value(one), column.value(other)),
      )
    : rows;
  const stop = rows.find((row) => pickOf(row) === stops.get(id)) ?? rows.find(isChosen) ?? sorted[0];
  const ticked = picks();

  /** @type {(column: Column<Row>) => Child} */
  const heading = (each) =>
    h(
      "th",
      {
        key: each.name,
        "aria-sort": each !== column ? null : sign > 0 ? "ascending" : "descending",
        onclick: () => choose({ [sortKey]: `${each === column && sign > 0 ? "-" : "+"}${each.name}` }),
        onkeydown: onHeadingKey,
      },
      h("button", { tabindex: each === (column ?? columns[0]) ? 0 : -1 }, each.name),
    );

  /** @type {(row: Row) => Child} */
  const line = (row) => {
    const pick = pickOf(row);
    const isTicked = ticked.includes(pick);
    const canTick = isTicked || ticked.length < MOST_PICKS;
    const tick = () => canTick && togglePick(pick);
    const box = h(
      "label",
      { class: "tick", onclick: (event) => event.stopPropagation() },
      h("input", {
        type: "checkbox",
        tabindex: -1,
        "aria-label": "Overlay its curves",
        checked: isTicked,
        disabled: !canTick,
        onchange: tick,
        style: { "accent-color": `var(--${pickTint(pick)})` },
      }),
    );
    return h(
      "tr",
      {
        key: pick,
        class: isChosen(row) && "chosen",
        "aria-current": isChosen(row) ? "true" : null,
        tabindex: row === stop ? 0 : -1,
        onclick: () => open(row),
        onkeydown: (event) => onRowKey(event, () => open(row), tick),
        onfocus: () => {
          if (stops.get(id) === pick) return;
          stops.set(id, pick);
          redraw();
        },
      },
      columns.map(({ name, value, cell }, index) =>
        h("td", { key: name }, index === 0 && box, cell ? cell(row) : short(value(row))),
      ),
    );
  };

  return [
    h(
      "div",
      { class: "scroll" },
      h(
        "table",
        { id, class: "choice" },
        h("thead", null, h("tr", null, columns.map(heading))),
        h("tbody", null, sorted.map(line)),
      ),
    ),
    h(
      "p",
      { class: "key muted" },
      h("span", null, `Click a row to open it, and tick up to ${MOST_PICKS} to overlay their curves.`),
      h(
        "span",
        { class: "keys" },
        h("kbd", null, "↑"),
        h("kbd", null, "↓"),
        " move ",
        h("kbd", null, "Enter"),
        " opens ",
        h("kbd", null, "Space"),
        " ticks",
      ),
    ),
  ];
}
