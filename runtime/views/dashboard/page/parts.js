// Small pieces that several views use.

import { spoken } from "./format.js";
import { h } from "./preact.js";

/**
 * @param {string} word
 * @param {Properties} [properties]
 */
export const pill = (word, properties) => h("span", { class: `pill ${word}`, ...properties }, spoken(word));

/** @param {string} tint */
export const swatch = (tint) => h("i", { class: "swatch", style: { background: `var(--${tint})` } });

/** @param {number} index */
export const seriesTint = (index) => `series-${index % 12}`;

/**
 * @param {string} id
 * @param {Child} title
 * @param {Child} aside
 * @param {...Child} content
 */
export const card = (id, title, aside, ...content) =>
  h(
    "section",
    { id, key: id, class: "card" },
    h("header", null, h("h2", null, title), aside && h("div", { class: "aside" }, aside)),
    content,
  );

/**
 * A table to read, with nothing to choose. Rows are described `tr` elements.
 * @param {string} label
 * @param {Child[]} headings
 * @param {Child[]} rows
 */
export const plainTable = (label, headings, rows) =>
  h(
    "div",
    { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    h(
      "table",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          headings.map((heading) => h("th", null, heading)),
        ),
      ),
      h("tbody", null, rows),
    ),
  );

/**
 * troupe's own sentences put names and commands in backticks.
 * @param {string} text
 */
export const withCode = (text) =>
  text.split(/`([^`\n]*)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

/** @param {string} text */
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's codes start with one
export const withoutColours = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");

/**
 * @param {LogExcerpt} log
 * @param {string} when
 */
export const logBox = ({ file, lines }, when) => [
  h("h3", null, `${file}, ${when}`),
  lines.length > 0
    ? h("pre", { class: "log", key: "log", tabindex: 0 }, h("span", null, withoutColours(lines.join("\n"))))
    : h("p", { class: "muted" }, "It is empty."),
];

/** @param {...Child} texts */
export const cells = (...texts) => texts.map((text) => h("td", null, text));
