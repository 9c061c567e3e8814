// The runs or trials that are ticked, side by side: what differs between them, and their curves.
import { choose, picks, view } from "./address.js";
import { overlaidCharts, pickName, pickTint } from "./charts.js";
import { brief, origin, short, whole } from "./format.js";
import { card, cells, pill, plainTable, swatch } from "./parts.js";
import { h } from "./preact.js";

/** @param {string[]} names */
const distinct = (names) => [...new Set(names)];
/** @param {Picked} picked */
const resultsOf = (picked) =>
  new Map(
    Object.entries(picked.metrics).flatMap(([job, metrics]) =>
      Object.entries(metrics).map(([name, value]) => [`${job}/${name}`, value]),
    ),
  );

/** @param {Picked[]} overlay */
function differences(overlay) {
  /** @type {(label: string, cell: (picked: Picked) => Child, className?: string | false) => Child} */
  const row = (label, cell, className) =>
    h("tr", { key: label, class: className }, h("th", { scope: "row" }, label), cells(...overlay.map(cell)));
  const settings = distinct(overlay.flatMap((picked) => Object.keys(picked.settings)));
  const results = distinct(overlay.flatMap((picked) => [...resultsOf(picked).keys()]));
  const clear = () => {
    // This button goes, and would take the focus with it.
    /** @type {HTMLElement | null} */
    const stop = document.querySelector('.choice tbody tr[tabindex="0"]');
    stop?.focus();
    choose({
      pick: view()
        .getAll("pick")
        .filter((pick) => !picks().includes(pick)),
    });
  };
  /** @type {(key: string) => (picked: Picked) => string} */
  const setting = (key) => {
    const texts = overlay.map((picked) => picked.settings[key] ?? "–");
    const isBriefEnough = distinct(texts.map(brief)).length === distinct(texts).length;
    return (picked) => (isBriefEnough ? brief : String)(picked.settings[key] ?? "–");
  };
  return card(
    "differences",
    overlay.length > 1 ? "What differs" : "Tick another to see what differs",
    h("button", { onclick: clear }, "Untick all"),
    plainTable(
      "What differs",
      ["", ...overlay.map((picked) => [swatch(pickTint(picked.pick)), pickName(picked)])],
      [
        row("outcome", (picked) => pill(picked.verdict)),
        overlay.some(origin) && row("forked from", (picked) => origin(picked) ?? "–"),
        row("best step", (picked) => (picked.best ? whole(picked.best.step) : "–")),
        results.map((name) => row(name, (picked) => short(resultsOf(picked).get(name)))),
        settings.map((key, index) => row(key, setting(key), index === 0 && "settings")),
        overlay[0].code && row("code", (picked) => `version ${picked.code}`),
      ],
    ),
  );
}

/**
 * Null if nothing is ticked. The server's answer may be a moment behind the address.
 * @param {Page} page
 */
export function overlayView(page) {
  const overlay = page.overlay.filter((picked) => picks().includes(picked.pick));
  return overlay.length > 0 ? [differences(overlay), overlaidCharts(overlay)] : null;
}
