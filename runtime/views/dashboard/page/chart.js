// One chart: a uPlot that lives as long as its element, and answers to the mouse and the keyboard.
import { choose } from "./address.js";
import { short, timeSpan, whole } from "./format.js";
import { chartOptions, nearest, plan } from "./lines.js";
import { colour, faultMarks, paintMarks, paintSpread } from "./painting.js";
import { swatch } from "./parts.js";
import { h, render } from "./preact.js";
import { TIME_STEPS } from "./scale.js";

const FONT = "11px system-ui";
const MOST_IN_READOUT = 10;
/** @type {[number, string][]} */
const UNITS = [
  [1e9, "B"],
  [1e6, "M"],
  [1e3, "k"],
];
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((factor) => factor * 10 ** power)).flat();

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
/** @param {string[]} labels */
const widest = (labels) => Math.ceil(Math.max(0, ...labels.map((label) => ruler.measureText(label).width)));

/**
 * @param {number[]} steps
 * @param {number} spacing
 */
function stepLabels(steps, spacing) {
  const [unit, suffix] = UNITS.find(([size]) => spacing >= size / 2 && steps.at(-1) >= 5 * size) ?? [1, ""];
  return steps.map((step) => (step === 0 ? "0" : whole(step / unit) + suffix));
}

/**
 * @param {number} seconds
 * @param {number} spacing
 */
function timeLabel(seconds, spacing) {
  if (spacing < 1) return `${Number(seconds.toFixed(3))} s`;
  if (seconds < 60) return `${seconds} s`;
  return seconds < 3600 || spacing >= 60
    ? timeSpan(seconds)
    : new Date(1000 * seconds)
        .toISOString()
        .slice(11, 19)
        .replace(/^\d+/, String(Math.floor(seconds / 3600)));
}

/** @param {number[] | null} range */
export const zoomTo = (range) =>
  choose({ from: range && Number(range[0].toFixed(3)), to: range && Number(range[1].toFixed(3)) });

class Chart {
  /** @type {Styled[]} */
  series = [];
  /** @type {Mark[]} */
  marks = [];
  isNear = false;
  options = chartOptions();
  /** @type {Plan} */
  plan = plan([], this.options);
  /** All that uPlot cannot be told anew. */
  shape = "";
  /** @type {uPlot | null} */
  plot = null;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    this.readout = Object.assign(document.createElement("div"), { className: "readout", role: "status", hidden: true });
    // A run may log hundreds of values, and only the charts near the screen are worth drawing.
    this.watchers = [
      new IntersectionObserver(
        (entries) => {
          this.isNear = entries.at(-1).isIntersecting;
          this.draw();
        },
        { rootMargin: "1200px" },
      ),
      new ResizeObserver(() => this.draw()),
    ];
    for (const watcher of this.watchers) watcher.observe(element);
    element.onkeydown = (event) => this.onKey(event);
    element.ondblclick = () => zoomTo(null);
    element.onblur = () => this.plot?.setCursor({ left: -10, top: -10 });
  }

  destroy() {
    for (const watcher of this.watchers) watcher.disconnect();
    this.plot?.destroy();
  }

  /**
   * @param {Styled[]} series
   * @param {Mark[]} marks
   */
  show(series, marks) {
    this.series = series;
    this.marks = marks;
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!this.isNear || width === 0) return;
    this.options = chartOptions();
    this.plan = plan(this.series, this.options);
    const { lines, scale } = this.plan;
    // A canvas keeps the colours that it was drawn with, so they are part of its shape.
    const shape = JSON.stringify([
      width,
      this.options.byTime,
      lines.map((line) => [colour(line.tint), line.width, line.dots]),
    ]);
    const data = lines.length > 0 ? uPlot.join(lines.map(({ xs, ys }) => [xs, ys.map(scale.place)])) : [[]];
    if (shape === this.shape) {
      this.plot.setData(data);
      this.plot.redraw(true, true);
      return;
    }
    this.shape = shape;
    this.plot?.destroy();
    this.plot = new uPlot({ width, height, ...this.settings() }, data, this.element);
    this.plot.over.append(this.readout);
    this.hearTouches(this.plot);
  }

  /**
   * uPlot knows only the mouse. A finger that moves up or down still scrolls the page.
   * @param {uPlot} plot
   */
  hearTouches(plot) {
    const { over } = plot;
    /** @type {(event: PointerEvent) => number} */
    const place = ({ clientX }) => Math.min(over.clientWidth, Math.max(0, clientX - over.getBoundingClientRect().left));
    /** @type {number | null} */
    let start = null;
    over.onpointerdown = (event) => {
      start = event.pointerType === "touch" ? place(event) : null;
    };
    over.onpointermove = (event) => {
      if (start === null) return;
      const [left, width] = [Math.min(start, place(event)), Math.abs(place(event) - start)];
      plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
    };
    over.onpointerup = over.onpointercancel = (event) => {
      if (start === null) return;
      start = null;
      if (event.type === "pointerup") this.onSelect(plot);
      else plot.setSelect({ width: 0, height: 0 }, false);
    };
  }

  settings() {
    const { byTime } = this.options;
    const axis = {
      stroke: colour("muted"),
      font: FONT,
      grid: { stroke: colour("line"), width: 1 },
      ticks: { show: false },
      gap: 6,
    };
    const labels = () => this.plan.scale.ticks.map((tick) => tick.label);
    const xRoom = () => Math.max(56, widest([byTime ? "00 min 00 s" : whole(Math.ceil(this.plan.range[1]))]) + 10);
    return {
      legend: { show: false },
      padding: [18, () => xRoom() / 2 - 4, 0, 0],
      cursor: { y: false, points: { show: false }, drag: { setScale: false } },
      scales: { x: { time: false, range: () => this.plan.range }, y: { range: [0, 1] } },
      axes: [
        {
          ...axis,
          size: 24,
          space: xRoom,
          incrs: byTime ? [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, ...TIME_STEPS] : WHOLE_STEPS,
          /** @type {(plot: uPlot, ticks: number[], axis: number, room: number, spacing: number) => string[]} */
          values: (_, ticks, __, ___, spacing) =>
            byTime ? ticks.map((tick) => timeLabel(tick, spacing)) : stepLabels(ticks, spacing),
        },
        {
          ...axis,
          size: () => Math.max(xRoom() / 2, widest(labels()) + 10),
          splits: () => this.plan.scale.ticks.map((tick) => this.plan.scale.place(tick.value)),
          values: labels,
        },
      ],
      series: [
        {},
        ...this.plan.lines.map(({ tint, width, dots }) => ({
          stroke: colour(tint),
          width,
          points: { show: dots, size: 2 * width + 1, fill: colour(tint) },
        })),
      ],
      /** @type {Record<string, PlotHook[]>} */
      hooks: {
        drawAxes: [(plot) => paintSpread(plot, this.plan)],
        draw: [(plot) => paintMarks(plot, [...faultMarks(this.plan, byTime), ...this.marks])],
        setCursor: [(plot) => this.showReadout(plot)],
        setSelect: [(plot) => this.onSelect(plot)],
      },
    };
  }

  /** @param {uPlot} plot */
  onSelect(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 4) zoomTo([left, left + width].map((position) => plot.posToVal(position, "x")));
  }

  /** @param {uPlot} plot */
  showReadout(plot) {
    const { left, idx } = plot.cursor;
    this.readout.hidden = left < 0 || idx === null;
    if (this.readout.hidden) return;
    const x = plot.data[0][idx];
    const rows = this.plan.lines
      .filter(({ xs }) => xs[0] <= x && x <= xs.at(-1))
      .map((line) => ({ line, index: nearest(line.xs, x) }))
      .sort((one, other) => other.line.values[other.index] - one.line.values[one.index]);
    /** @type {(row: { line: Line, index: number }) => Child} */
    const row = ({ line: { tint, name, values, faults, lows, highs, stride, steps, xs }, index }) =>
      h(
        "div",
        null,
        swatch(tint),
        h("span", null, name),
        h("b", null, short(values[index] ?? faults.find((fault) => fault.step === steps[index])?.value)),
        stride > 1 && h("small", null, `${short(lows[index])} to ${short(highs[index])}`),
        (this.options.byTime || xs[index] !== x) && h("small", null, `at ${whole(steps[index])}`),
      );
    render(
      [
        h("div", { class: "muted" }, this.options.byTime ? `after ${timeSpan(x)}` : `step ${whole(x)}`),
        ...rows.slice(0, MOST_IN_READOUT).map(row),
        h("div", { class: "muted" }, rows.length > MOST_IN_READOUT && `and ${rows.length - MOST_IN_READOUT} more`),
      ],
      this.readout,
    );
    const room = plot.over.clientWidth - this.readout.offsetWidth;
    this.readout.style.left = `${Math.min(room, left < room - 12 ? left + 12 : Math.max(-30, left - 12 - this.readout.offsetWidth))}px`;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (!this.plot || event.ctrlKey || event.metaKey || event.altKey) return;
    const xs = this.plot.data[0].filter((x) => x >= this.plan.range[0] && x <= this.plan.range[1]);
    const hasCursor = this.plot.cursor.left >= 0;
    const at = hasCursor
      ? this.plot.posToVal(this.plot.cursor.left, "x")
      : (this.plan.range[0] + this.plan.range[1]) / 2;
    /** @type {(by: number) => void} */
    const move = (by) => {
      const index = Math.min(xs.length - 1, Math.max(0, nearest(xs, at) + by * (event.shiftKey ? 20 : 1)));
      this.plot.setCursor({ left: this.plot.valToPos(xs[index], "x"), top: 10 });
    };
    /** @type {(factor: number) => void} */
    const zoom = (factor) => zoomTo(this.plan.range.map((end) => Math.max(0, at + factor * (end - at))));
    const act = {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      "+": () => zoom(0.5),
      "-": () => zoom(2),
      0: () => zoomTo(null),
    }[event.key];
    if (act) event.preventDefault();
    act?.();
  }
}

/** @type {Map<HTMLElement, Chart>} */
const charts = new Map();

/**
 * @param {string} title
 * @param {Styled[]} series
 * @param {Mark[]} [marks]
 */
export const plot = (title, series, marks = []) =>
  h("div", {
    class: "plot",
    tabindex: 0,
    role: "application",
    "aria-label": `Chart of ${title}. Arrow keys read its values, + and - zoom, and 0 shows all.`,
    ref(element) {
      if (!element) return;
      if (!charts.has(element)) charts.set(element, new Chart(element));
      charts.get(element).show(series, marks);
    },
  });

export function dropUnusedCharts() {
  for (const [element, chart] of charts) {
    if (element.isConnected) continue;
    chart.destroy();
    charts.delete(element);
  }
}
