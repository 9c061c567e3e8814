// Small pieces that several views use.
import { h } from "./dom.js";
import { spoken } from "./format.js";

export const pill = (word, properties) => h("span", { class: `pill ${word}`, ...properties }, spoken(word));

export const swatch = (tint) => h("i", { class: "swatch", style: { background: `var(--${tint})` } });

export const seriesTint = (index) => `series-${index % 12}`;

export const card = (id, title, aside, ...content) =>
  h("section", { id, class: "card" }, h("header", null, h("h2", null, title), aside && h("div", { class: "aside" }, aside)), content);

/** A table to read, with nothing to choose. Rows are described `tr` elements. */
export const plainTable = (label, headings, rows) =>
  h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    h("table", null,
      h("thead", null, h("tr", null, headings.map((heading) => h("th", null, heading)))),
      h("tbody", null, rows)));

export const cells = (...texts) => texts.map((text) => h("td", null, text));
