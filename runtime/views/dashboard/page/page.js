// Draws each state that the server pushes. Users' text only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const spoken = (word) => word.replaceAll("_", " ");
const whole = (number) => number.toLocaleString("en");

function short(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isInteger(value)) return String(value);
  return Math.abs(value) < 1e-3 ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(4)));
}

function timeSpan(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function make(tag, properties, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  element.append(...children);
  return element;
}

const pill = (outcome) => make("span", { className: `pill ${outcome}` }, spoken(outcome));
const row = (tag, cells, properties = {}) => make("tr", properties, ...cells.map((cell) => make(tag, {}, cell)));
const fillTable = (table, head, rows) => table.replaceChildren(make("thead", {}, head), make("tbody", {}, ...rows));

let page = null;
let source = null;
let sorting = null;
const charts = new Map();
const lastDrawn = new Map();

// Drawing a part again would lose the reader's selection, scroll position and tooltips.
function ifChanged(name, data, draw) {
  const text = JSON.stringify(data);
  if (lastDrawn.get(name) !== text) draw();
  lastDrawn.set(name, text);
}

// -- Charts -----------------------------------------------------------------------------------------------------------

function drawMarks(plot, marks) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.lineWidth = devicePixelRatio;
  ctx.font = `${11 * devicePixelRatio}px system-ui`;
  ctx.textBaseline = "top";
  ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
  const labelled = new Set();
  for (const { step, label, tint } of marks) {
    const x = Math.round(plot.valToPos(step, "x", true));
    if (x < bbox.left || x > bbox.left + bbox.width + 1) continue;
    ctx.strokeStyle = ctx.fillStyle = colour(tint);
    ctx.beginPath();
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    if (labelled.has(label)) continue;
    ctx.textAlign = x > bbox.left + bbox.width - 60 * devicePixelRatio ? "right" : "left";
    ctx.fillText(` ${label} `, x, bbox.top + (label === "best" ? -14 : 2) * devicePixelRatio);
    labelled.add(label);
  }
  ctx.restore();
}

function makeChart(title, series, legend) {
  const holder = make("div", {});
  const chart = { section: make("section", {}, make("h2", {}, title), holder), marks: [] };
  const axis = { stroke: colour("muted"), font: "11px system-ui", grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  const height = legend ? 210 : 290;
  const options = {
    width: 300,
    height,
    padding: [16, 18, 0, 0],
    legend: { show: legend },
    scales: { x: { time: false } },
    axes: [{ ...axis, size: 28, space: 70 }, { ...axis, values: (_, ticks) => ticks.map(short) }],
    series: [
      { label: "step", value: (plot, step) => short(step ?? plot.data[0]?.at(-1)) },
      ...series.map(({ name, tint, width }) => ({
        label: name,
        stroke: colour(tint),
        width,
        spanGaps: true,
        points: { show: name !== "trainer", size: 2 * width + 1, fill: colour(tint) },
        // Away from the cursor, the legend shows the latest value.
        value: (plot, value, index, at) => short(at === null ? plot.data[index]?.findLast((each) => each != null) : value),
      })),
    ],
    hooks: {
      draw: [(plot) => drawMarks(plot, chart.marks)],
      setSelect: [(plot) => (chart.zoomed ||= plot.select.width > 0)],
    },
  };
  chart.plot = new uPlot(options, [[], ...series.map(() => [])], holder);
  holder.addEventListener("dblclick", () => (chart.zoomed = false));
  new ResizeObserver(() => chart.plot.setSize({ width: holder.clientWidth, height })).observe(holder);
  return chart;
}

function drawCharts(container, wanted) {
  const keys = wanted.map(({ title, series }) => JSON.stringify([container.id, title, series.map((each) => [each.name, each.tint])]));
  for (const [key, chart] of charts) {
    if (chart.section.parentNode !== container || keys.includes(key)) continue;
    chart.plot.destroy();
    chart.section.remove();
    charts.delete(key);
  }
  wanted.forEach(({ title, series, marks, legend }, index) => {
    if (!charts.has(keys[index])) charts.set(keys[index], makeChart(title, series, legend));
    const chart = charts.get(keys[index]);
    if (container.children[index] !== chart.section) container.insertBefore(chart.section, container.children[index]);
    chart.marks = marks;
    chart.plot.setData(uPlot.join(series.map((each) => each.points)), !chart.zoomed);
    if (chart.zoomed) chart.plot.redraw();
    if (chart.plot.cursor.idx == null) chart.plot.setLegend({ idx: null });
  });
}

const tintOf = (job) => `series-${Math.max(0, page.shown.lanes.findIndex((lane) => lane.job === job)) % 5}`;

function drawTrialCharts(trial) {
  const marks = trial.rolled_back_to.map((step) => ({ step, label: "rollback", tint: "warn" }));
  if (trial.best) marks.push({ step: trial.best.step, label: "best", tint: "good" });
  const place = ({ metric }) => ({ loss: 0, [page.objective?.metric]: 1, "learning rate": 3 })[metric] ?? 2;
  const wanted = trial.charts.toSorted((one, other) => place(one) - place(other)).map(({ metric, series }) => ({
    title: metric,
    series: series.map((each) => ({ ...each, tint: tintOf(each.name), width: each.name === "trainer" ? 1.25 : 2 })),
    marks,
    legend: true,
  }));
  drawCharts(byId("charts"), wanted);
}

function drawRivals(trial) {
  const isShown = (rival) => rival.trial === trial.trial;
  const series = page.rivals
    .toSorted((one, other) => isShown(one) - isShown(other) || one.trial - other.trial)
    .map((rival) => ({ ...rival, name: `trial ${rival.trial}`, tint: isShown(rival) ? "series-0" : "faint", width: isShown(rival) ? 2.5 : 1 }));
  drawCharts(byId("rivals"), [{ title: `${page.objective.name}, with trial ${trial.trial} in blue`, series, marks: [], legend: false }]);
}

// -- The rest ---------------------------------------------------------------------------------------------------------

function drawFigures(trial) {
  const card = (label, value, below) =>
    make("section", {}, make("div", { className: "muted" }, label), make("div", { className: "figure" }, value), below);
  const note = (text) => make("div", { className: "muted" }, text);
  const done = trial.last_step ? `${Math.min(100, (100 * trial.step) / trial.last_step)}%` : "0";
  const left = () => (trial.last_step ? `${timeSpan((trial.last_step - trial.step) / speed)} left` : "the end is not known yet");
  const going = trial.outcome === "running" && trial.steps_per_sec > 0;
  const speed = Number(trial.steps_per_sec.toPrecision(3));
  byId("figures").replaceChildren(
    card(trial.last_step ? `step, of ${whole(trial.last_step)}` : "step", whole(trial.step), make("div", { className: "bar" }, make("div", { style: { width: done } }))),
    card(trial.best ? `best, at step ${whole(trial.best.step)}` : "best", short(trial.best?.value), note(page.objective?.name ?? "no objective")),
    card("training loss", short(trial.loss), note("at the last log step")),
    card("steps a second", speed ? whole(speed) : "–", note(going ? left() : spoken(trial.outcome))),
    card("rollbacks", whole(trial.rollbacks), note(`and ${trial.lost_jobs} lost ${trial.lost_jobs === 1 ? "job" : "jobs"}`)),
  );
}

function drawTimeline(lanes) {
  const spans = lanes.flatMap((lane) => lane.spans);
  const marks = lanes.flatMap((lane) => lane.marks);
  const times = [...spans.flatMap((span) => [span.start, span.end]), ...marks.map((mark) => mark.time)];
  const start = times.reduce((one, other) => Math.min(one, other), Infinity);
  const length = times.reduce((one, other) => Math.max(one, other - start), 1e-3);
  const share = (seconds) => `${(100 * seconds) / length}%`;
  const drawSpan = ({ kind, text, start: from, end }) =>
    make("i", { className: kind, title: `${text}: ${timeSpan(end - from)}`, style: { left: share(from - start), width: share(end - from) } });
  const drawMark = ({ kind, text, time }) => make("i", { className: `mark ${kind}`, title: text, style: { left: share(time - start) } });
  byId("timeline").replaceChildren(
    ...lanes.flatMap((lane) => [
      make("span", {}, lane.job),
      make("div", { className: "lane", style: { "--lane": `var(--${tintOf(lane.job)})` } }, ...lane.spans.map(drawSpan), ...lane.marks.map(drawMark)),
    ]),
    make("span", {}),
    make("div", { className: "axis" }, ...[0, 0.5, 1].map((part) => make("span", {}, part ? timeSpan(part * length) : "0"))),
  );
}

function compare(one, other) {
  if (typeof one === "number" && typeof other === "number") return one - other;
  return short(one).localeCompare(short(other), "en", { numeric: true });
}

// Reachable by keyboard as well as by mouse.
const pressable = (act) => ({ tabIndex: 0, onclick: act, onkeydown: (event) => event.key === "Enter" && act() });

function drawTrials() {
  const columns = [
    ["trial", (trial) => trial.trial],
    ["best", (trial) => trial.best?.value],
    ["outcome", (trial) => trial.outcome],
    ["steps", (trial) => trial.step],
    ...Object.keys(page.trials[0].params).map((key) => [key, (trial) => trial.params[key]]),
  ];
  const trials = [...page.trials];
  if (sorting) {
    const value = columns[sorting.column][1];
    const absent = (trial) => value(trial) === undefined;
    trials.sort((one, other) => absent(one) - absent(other) || sorting.sign * compare(value(one), value(other)));
  }
  const heading = ([name], column) => {
    const sorted = sorting?.column === column;
    const sort = () => {
      sorting = { column, sign: sorted ? -sorting.sign : 1 };
      drawTrials();
    };
    return make("th", { ...pressable(sort), ariaSort: sorted ? (sorting.sign > 0 ? "ascending" : "descending") : "none" }, name);
  };
  const drawRow = (trial) =>
    row("td", columns.map(([, value], column) => (column === 2 ? pill(trial.outcome) : short(value(trial)))), {
      className: trial.trial === page.shown.trial ? "chosen" : "",
      ...pressable(() => (location.hash = trial.trial)),
    });
  fillTable(byId("trials"), make("tr", {}, ...columns.map(heading)), trials.map(drawRow));
  const listed = page.trials.length < page.started_trials ? `; the best ${whole(page.trials.length)} are listed` : "";
  byId("trials-title").textContent = `${whole(page.started_trials)} of ${whole(page.planned_trials)} trials started${listed}`;
}

function drawDecodes(decodes) {
  const section = ({ job, step, rows }) => {
    const table = make("table", {});
    const drawRow = (each) => row("td", [String(each.row), each.reference, each.prediction], { className: each.reference === each.prediction ? "" : "wrong" });
    fillTable(table, row("th", ["row", "reference", "prediction"]), rows.map(drawRow));
    return make("section", {}, make("h2", {}, `${job} at step ${whole(step)}`), make("div", { className: "scroll" }, table));
  };
  byId("decodes").replaceChildren(...decodes.map(section));
}

function drawNodes(nodes) {
  byId("nodes-section").hidden = nodes.length === 0;
  const rows = nodes.map((node) => row("td", [node.name, node.labels.join(", "), String(node.slots), node.state]));
  fillTable(byId("nodes"), row("th", ["node", "labels", "slots", "state"]), rows);
}

function draw() {
  const trial = page.shown;
  document.title = `${page.name} · troupe`;
  byId("name").textContent = page.name;
  Object.assign(byId("outcome"), { className: `pill ${page.outcome}`, textContent: page.outcome });
  const problem = page.problem || trial?.reason || "";
  Object.assign(byId("problem"), { hidden: !problem, textContent: problem });
  ifChanged("nodes", page.nodes, () => drawNodes(page.nodes));
  if (!trial) return;
  byId("sweep").hidden = byId("shown").hidden = !page.sweep;
  if (page.sweep) {
    byId("shown").replaceChildren(`Trial ${trial.trial} `, pill(trial.outcome));
    ifChanged("trials", [page.trials, trial.trial], drawTrials);
    drawRivals(trial);
  }
  drawFigures(trial);
  drawTrialCharts(trial);
  ifChanged("lanes", trial.lanes, () => drawTimeline(trial.lanes));
  ifChanged("decodes", trial.decodes, () => drawDecodes(trial.decodes));
}

function connect() {
  source?.close();
  source = new EventSource(`events?trial=${encodeURIComponent(location.hash.slice(1))}`);
  source.onmessage = (message) => {
    byId("link").textContent = "";
    page = JSON.parse(message.data);
    draw();
  };
  source.onerror = () => (byId("link").textContent = "not connected; this is the last state seen");
}

addEventListener("hashchange", connect);
// A canvas keeps the colours that it was drawn with.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => location.reload());
connect();
