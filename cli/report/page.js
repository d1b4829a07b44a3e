// Names from a model reach the page only as text nodes, never as markup.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const steps = report.steps ?? [];
const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item)), 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("edges").namespaceURI, tag), attributes, children);
const fill = (id, ...children) => {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
};

// ---- Words and figures ----

function scaled(value, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}
const time = (ms) => scaled(ms * 1000, ["µs", "ms", "s"]);
const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB", "TB"]);
const operations = (count) => scaled(count, ["op", "kop", "Mop", "Gop", "Top", "Pop"]);
const ratio = (part, whole) => (whole > 0 ? part / whole : 0);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const KINDS = { attention: /attention/, convolution: /conv/, product: /matmul|recur/, reduction: /reduce|pool/, other: /^/ };
const kindOf = (step) => Object.keys(KINDS).find((kind) => KINDS[kind].test(step.summary));
const colour = (step) => `var(--${kindOf(step)})`;
const dot = (kind) => html("i", { class: "dot", style: `--kind: var(--${kind})` });
const floorOf = (step) => Math.max(step.memory_floor_ms, step.arithmetic_floor_ms);
const total = sum(steps, (step) => step.ms);
const nodeItem = (node) => html("li", {}, html("span", { class: "tag" }, node.op), node.name);

function meter(step, share, label) {
  const style = `--kind: ${colour(step)}; --fill: ${100 * Math.min(share, 1)}%`;
  return html("div", { class: "meter", style }, html("i"), html("span", {}, label));
}

/** The model's own operators, as in "Conv + Add ×2 + Relu". Those that only rearrange data come last. */
function title(step) {
  if (kindOf(step) === "attention") return "Attention";
  if (step.summary === "transpose" || step.summary === "copy") return `A ${step.summary} for ${step.nodes[0]?.op ?? "an output"}`;
  const counts = new Map();
  for (const { op } of step.nodes) counts.set(op, (counts.get(op) ?? 0) + 1);
  const moves = ([op]) => /reshape|transpose|squeeze|slice|split|expand|cast|flatten/i.test(op);
  const words = [...counts].sort((a, b) => moves(a) - moves(b)).map(([op, n]) => (n > 1 ? `${op} ×${n}` : op));
  return words.join(" + ") || step.summary;
}

// ---- Overview ----

function showFigures() {
  const figure = (value, label) => html("div", { class: "card" }, html("b", {}, value), html("span", { class: "faint" }, label));
  const nodeCount = new Set(steps.flatMap((step) => step.nodes.map((node) => `${node.op} ${node.name}`))).size;
  fill("figures",
    figure(time(report.ms), "median time of a run"),
    figure(counted(steps.length, "step"), `from ${counted(nodeCount + report.left_out.length, "node")}`),
    figure(percent(ratio(sum(steps, floorOf), total)), "of the device's limits"),
    figure(bytes(report.working_bytes), "working memory"),
    figure(bytes(sum(steps, (step) => step.weight_bytes)), "weights"));
  const shares = Object.keys(KINDS).map((kind) => [kind, sum(steps, (step) => (kindOf(step) === kind) * step.ms)]);
  fill("legend", shares.filter(([, ms]) => ms > 0).map(([kind, ms]) => html("span", {}, dot(kind), `${kind} ${percent(ms / total)}`)));
}

/** A bar for each step. Where steps outnumber the pixels, a bar is the largest of several. */
function drawChart(id, value, label, colourOf) {
  const chart = byId(id);
  const { width, height } = chart.getBoundingClientRect();
  const [left, top, bottom] = [54, 7, height - 17];
  const peak = most(steps, value);
  const pitch = Math.max(width - left, 1) / Math.max(steps.length, 1);
  const y = (amount) => bottom - (bottom - top) * ratio(amount, peak);
  const parts = [];
  for (const amount of peak > 0 ? [0, peak / 2, peak] : [0]) {
    parts.push(svg("line", { class: "grid", x1: left, x2: width, y1: y(amount), y2: y(amount) }));
    parts.push(svg("text", { x: left - 6, y: y(amount) + 4, "text-anchor": "end" }, amount ? label(amount) : "0"));
  }
  const group = Math.ceil(1.5 / pitch);
  for (let first = 0; first < steps.length; first += group) {
    const step = steps.slice(first, first + group).reduce((a, b) => (value(b) > value(a) ? b : a));
    const box = { x: left + first * pitch, y: y(value(step)), width: group * pitch - (pitch > 4), height: bottom - y(value(step)) };
    const hint = svg("title", {}, `${step.number}: ${title(step)}, ${label(value(step))}`);
    parts.push(svg("rect", { ...box, fill: colourOf(step), "data-step": step.number }, hint));
  }
  const stride = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000].find((each) => each * pitch > 44) ?? steps.length;
  for (let number = 0; number < steps.length && (number + 0.5) * pitch < width - left - 12; number += stride) {
    parts.push(svg("text", { x: left + (number + 0.5) * pitch, y: height - 3, "text-anchor": "middle" }, `${number}`));
  }
  const cursor = { class: "cursor", x: left + chosen * pitch - 1, y: 0, width: Math.max(pitch, 2) + 1, height: bottom };
  fill(id, parts, svg("rect", cursor));
  chart.onclick = (event) => {
    if (!event.target.dataset.step) choose(Math.floor((event.clientX - chart.getBoundingClientRect().left - left) / pitch));
  };
}

function drawCharts() {
  drawChart("times", (step) => step.ms, time, colour);
  drawChart("memory", (step) => step.live_bytes, bytes, () => "var(--other)");
}

function showSlowest(slowest) {
  const share = (step, floor) => html("td", {}, floor > 0 && step.ms > 0 ? meter(step, floor / step.ms, percent(floor / step.ms)) : "");
  const heading = (text, index) => html("th", index === 2 ? { class: "number" } : {}, text);
  fill("slowest", html("tr", {}, ["Step", "Work", "Time", "Bandwidth", "Arithmetic"].map(heading)),
    slowest.map((step) => html("tr", { "data-step": step.number },
      html("td", { class: "faint" }, `${step.number}`),
      html("td", {}, dot(kindOf(step)), title(step), " ", html("span", { class: "faint" }, step.origin)),
      html("td", { class: "number" }, time(step.ms)),
      share(step, step.memory_floor_ms), share(step, step.arithmetic_floor_ms))));
  const rates = Object.entries(report.limits.operations_per_second).map(([name, rate]) => `${operations(rate)}/s in ${name}`);
  fill("limits", `Peaks: ${[`${bytes(report.limits.bytes_per_second)}/s from main memory`, ...rates].join(", ")}. `,
    "Over 100% means that a cache served the step, or that its method skips some of the work.");
}

const REASONS = {
  merged: ["Merged", "Simplified away, or folded into a neighbour, as a batch norm is into its convolution."],
  view: ["Views", "They only rearrange data, so the steps around them index it in place."],
  constant: ["Constants", "They depend on weights alone, and were computed during the build."],
  sizes: ["Sizes", "They depend on shapes alone, and are computed once for each new shape."],
};

function showLeftOut() {
  const groups = Object.entries(REASONS).flatMap(([reason, [name, why]]) => {
    const nodes = report.left_out.filter((node) => node.reason === reason);
    const summary = html("summary", {}, html("b", {}, `${name}: ${counted(nodes.length, "node")}. `), why);
    return nodes.length ? [html("details", {}, summary, html("ul", {}, nodes.map(nodeItem)))] : [];
  });
  const notes = report.notes.map((note) => html("p", {}, html("b", {}, "The build warned: "), note));
  fill("left-out", groups.length ? groups : "Every node is in a step.", notes);
}

// ---- The graph: a row for each step, in the order of a run, and a lane for each value that is still needed ----

const ROW_HEIGHT = 26;
const edges = [];

/** The steps, with a row for each input before its first reader, and for each output after its writer. */
function graphRows() {
  const rows = [];
  const rowOf = new Map();
  const add = (key, row) => rowOf.set(key, rows.push({ ...row, index: rows.length, last: rows.length }) - 1);
  for (const step of steps) {
    for (const name of step.inputs) if (!rowOf.has(name)) add(name, { port: `input ${name}`, sources: [] });
    const sources = [...step.reads, ...step.inputs].map((key) => rows[rowOf.get(key)]).filter(Boolean);
    add(step.number, { step, sources });
    const writer = rows.at(-1);
    for (const name of step.outputs) add(Symbol(), { port: `output ${name}`, sources: [writer] });
  }
  for (const row of rows) for (const source of row.sources) source.last = row.index;
  const busyUntil = [];
  for (const row of rows) {
    const free = busyUntil.findIndex((last) => last <= row.index);
    row.lane = free < 0 ? busyUntil.length : free;
    busyUntil[row.lane] = row.last;
  }
  return rows;
}

function showGraph() {
  const rows = graphRows();
  const lanes = most(rows, (row) => row.lane) + 1;
  const pitch = Math.min(15, 200 / lanes);
  const x = (row) => 12 + row.lane * pitch;
  const y = (row) => (row.index + 0.5) * ROW_HEIGHT;
  const gutter = 20 + lanes * pitch;
  for (const row of rows) {
    for (const source of row.sources) {
      const [bend, middle] = [y(row) - ROW_HEIGHT, y(row) - ROW_HEIGHT / 2];
      const d = `M${x(source)} ${y(source)}V${bend}C${x(source)} ${middle} ${x(row)} ${middle} ${x(row)} ${y(row)}`;
      edges.push({ ends: [source.step, row.step], path: svg("path", { d }) });
    }
  }
  const marks = rows.map((row) => svg("circle", { cx: x(row), cy: y(row), r: row.step ? 5 : 4, fill: row.step ? colour(row.step) : "var(--text)" }));
  filled(byId("edges"), { width: gutter, height: rows.length * ROW_HEIGHT }, [svg("g", {}, edges.map((edge) => edge.path)), marks]);

  const longest = most(steps, (step) => step.ms);
  const faint = (text) => html("span", { class: "faint", title: text }, text);
  byId("rows").style.setProperty("--gutter", `${gutter}px`);
  fill("rows", rows.map(({ step, port }) => {
    if (!step) return html("div", { class: "row port" }, html("span"), html("span", {}, port));
    step.row = html("div", { class: "row", "data-step": step.number },
      faint(`${step.number}`), html("span", {}, title(step)), faint(step.origin), faint(step.result),
      html("span", { class: "tag" }, step.precision), meter(step, ratio(step.ms, longest), time(step.ms)));
    return step.row;
  }));
}

function showDetail(step) {
  const links = (others) => others.map((other) => html("button", { "data-step": other.number }, `step ${other.number}`));
  const rate = (amount, label, floor) =>
    step.ms > 0 ? `${label(amount)}\n${label((1000 * amount) / step.ms)}/s, ${percent(floor / step.ms)} of peak` : label(amount);
  const facts = [
    ["Time", `${time(step.ms)}, ${percent(ratio(step.ms, total))} of all steps`],
    ["Floor", `${time(floorOf(step))}, set by ${step.memory_floor_ms >= step.arithmetic_floor_ms ? "bandwidth" : "arithmetic"}`],
    ["Moves", rate(step.bytes, bytes, step.memory_floor_ms)],
    ["Arithmetic", step.operations ? rate(step.operations, operations, step.arithmetic_floor_ms) : ""],
    ["Runs as", step.method],
    ["Computes", step.summary],
    ["Result", step.result],
    ["Weights", step.weight_bytes ? bytes(step.weight_bytes) : ""],
    ["Reads", [...links(step.reads.map((number) => steps[number])), ...step.inputs.map((name) => `${name} `)]],
    ["Read by", [...links(steps.filter((other) => other.reads.includes(step.number))), ...step.outputs.map((name) => `${name} `)]],
  ];
  fill("detail", html("h2", {}, html("span", {}, dot(kindOf(step)), `Step ${step.number}`), html("span", { class: "tag" }, step.precision)),
    html("dl", {}, facts.filter(([, value]) => value.length).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    html("h3", {}, `Made from ${counted(step.nodes.length, "node")}`), html("ul", {}, step.nodes.map(nodeItem)));
}

let chosen = 0;

function choose(number) {
  const step = steps[number];
  if (!step) return;
  chosen = number;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`:is(tr, .row)[data-step="${number}"]`)) element.classList.add("chosen");
  for (const { ends, path } of edges) {
    if (path.classList.toggle("near", ends.includes(step))) path.parentNode.append(path);
  }
  const graph = byId("graph");
  const offset = step.row.offsetTop - graph.scrollTop;
  if (offset < 0 || offset > graph.clientHeight - ROW_HEIGHT) graph.scrollTop = step.row.offsetTop - 4 * ROW_HEIGHT;
  showDetail(step);
  drawCharts();
}

/** Dims the steps that do not match. Enter goes to the next that does. */
function search(advance) {
  const wanted = byId("search").value.toLowerCase();
  const found = steps.filter((step) => {
    const words = [step.summary, step.method, step.precision, ...step.nodes.flatMap((node) => [node.name, node.op])];
    return !step.row.classList.toggle("dim", !words.some((word) => word.toLowerCase().includes(wanted)));
  });
  fill("matches", wanted ? `${counted(found.length, "step")} found, ${time(sum(found, (step) => step.ms))}` : "");
  if (wanted && found.length) choose((found.find((step) => step.number >= chosen + advance) ?? found[0]).number);
}

function showReport() {
  const shapes = Object.entries(report.inputs).map(([name, shape]) => `${name} [${shape.join(", ")}]`);
  fill("setting", [report.device_name, report.precision, ...shapes].join("  ·  "));
  byId("report").hidden = false;
  steps.forEach((step, number) => (step.number = number));
  const slowest = [...steps].sort((a, b) => b.ms - a.ms).slice(0, 8);
  showFigures();
  showSlowest(slowest);
  showGraph();
  showLeftOut();
  choose(slowest[0]?.number);
  addEventListener("resize", drawCharts);
  addEventListener("click", (event) => choose(Number(event.target.closest("[data-step]")?.dataset.step)));
  byId("search").oninput = () => search(0);
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") search(1);
  };
  byId("graph").onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(chosen + move);
  };
}

document.title = `${report.model} · tensorkiln`;
fill("model", report.model);
if (report.failure) {
  byId("failure").hidden = false;
  fill("problems", report.failure.split("\n").map((line) => html("li", {}, line)));
} else {
  showReport();
}
