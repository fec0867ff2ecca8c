// Draws the page's charts. The data's text only ever becomes textContent or a tooltip's value, never markup.
"use strict";

window.Bokeh?.logger.set_level("warn");
const page = JSON.parse(document.getElementById("charts").textContent);
const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const [DATA, MODEL, GREY, FINDING] = ["data", "model", "third", "finding"].map(colour);
const REGIMES = ["#59a14f", "#b07aa1", "#d9b023", "#3aa6a0", "#9c755f", "#ff9da7", "#6b6ecf", "#a3b85c", "#c0504d"];
const DIVERGING = ["#053061", "#2166ac", "#4393c3", "#92c5de", "#d1e5f0", "#f7f7f7", "#fddbc7", "#f4a582", "#d6604d", "#b2182b", "#67001f"];
const [WHOLE, ROUNDED] = [{ maximumFractionDigits: 0 }, { maximumSignificantDigits: 4 }].map(it => new Intl.NumberFormat("en-US", it));
const FINER_BELOW = 0.1; // the share of the whole period from which a timeline shows its finer course

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function written(value) {
  if (value === null || Number.isNaN(value)) return "none";
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return value.toExponential(2);
  return (size >= 1000 ? WHOLE : ROUNDED).format(value);
}

// The lowest and the highest of some values and of zero.
const extent = values => values.reduce(([low, high], it) => [Math.min(low, it ?? 0), Math.max(high, it ?? 0)], [0, 0]);

function drawColumns(host, { labels, values }) {
  const [low, high] = extent(values), rems = 4.6 / (high - low || 1);
  const readout = host.parentElement.querySelector("output"), told = k => `${labels[k]}: ${written(values[k])}`;
  const ends = [Math.max, Math.min].map(pick => values.indexOf(pick(...values)));
  readout.textContent = ends.map((k, least) => `${least ? "least" : "most"} ${written(values[k])} (${labels[k]})`).join(", ");
  const columns = values.map((value, k) => {
    const bar = element("i"), column = element("span", { title: told(k) }, bar);
    bar.style.cssText = `bottom: ${(Math.min(value, 0) - low) * rems}rem; border-top-width: ${Math.abs(value) * rems}rem`;
    return column;
  });
  const step = labels.length <= 7 ? 1 : Math.ceil(labels.length / 4);
  const phases = labels.map((label, k) => element("span", { textContent: k % step ? "" : label }));
  host.append(element("div", { className: "columns" }, ...columns), element("div", { className: "phases" }, ...phases));
  host.lastChild.style.textAlign = step === 1 ? "center" : "left";
}

function figure(options) {
  const plot = Bokeh.Plotting.figure({
    sizing_mode: "stretch_both", output_backend: "svg", tools: [], toolbar_location: null, min_border_left: 56,
    min_border_right: 12, background_fill_color: null, border_fill_color: null, outline_line_color: null, ...options,
  });
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({
      axis_line_color: GREY, major_tick_line_color: GREY, minor_tick_line_color: null, major_tick_in: 0,
      major_label_text_color: GREY, major_label_text_font: "sans-serif", major_label_text_font_size: "12px",
      major_label_policy: new Bokeh.NoOverlap(),
    });
  }
  plot.yaxes[0].setv({ axis_line_color: null, major_tick_line_color: null, major_tick_out: 0 });
  plot.yaxes[0].ticker.desired_num_ticks = 3;
  plot.xgrids[0].visible = false;
  plot.ygrids[0].setv({ grid_line_color: GREY, grid_line_alpha: 0.25 });
  return plot;
}

function withCommas(axis, largest) {
  if (largest >= 1000 && largest < 1e15) axis.formatter = new Bokeh.NumeralTickFormatter({ format: "0,0.[000]" });
}

const field = name => ({ field: name });
const source = data => new Bokeh.ColumnDataSource({ data });

function tooltip(plot, renderer, options = {}) {
  plot.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips: "@text", point_policy: "follow_mouse", ...options }));
}

// The charts along one mode share their horizontal range and their pointer.
class Link {
  static all = new Map();

  static of(scale) {
    const ends = [scale.edges[0], scale.edges.at(-1)], key = `${scale.dated} ${scale.mode}`;
    if (!Link.all.has(key)) Link.all.set(key, new Link());
    return Link.all.get(key).cover(Math.min(...ends), Math.max(...ends));
  }

  whole = [Infinity, -Infinity];
  shown = null;
  members = new Set();

  cover(start, end) {
    this.whole = [Math.min(this.whole[0], start), Math.max(this.whole[1], end)];
    return this;
  }

  get range() {
    return this.shown ?? this.whole;
  }

  zoom(start, end) {
    const [low, high] = this.whole, width = Math.min(end - start, high - low);
    if (!(width > (high - low) * 1e-7)) return;
    start = Math.max(low, Math.min(start, high - width));
    this.shown = [start, start + width];
    for (const member of this.members) schedule(member.host, member.update);
  }

  point(x) {
    for (const member of this.members) member.point(x);
  }
}

function binOf(edges, x) {
  const rising = edges[0] < edges.at(-1);
  let [low, high] = [0, edges.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if ((edges[middle] <= x) === rising) low = middle;
    else high = middle;
  }
  return low;
}

// The bins of a course between two places, as the columns of a data source.
function binsOf(course, [start, end]) {
  const { edges, names } = course.scale, ends = [binOf(edges, start), binOf(edges, end)];
  const [first, after] = [Math.min(...ends), Math.max(...ends) + 1], part = list => list.slice(first, after);
  const values = part(course.values), expected = part(course.expected ?? []);
  const text = part(names).map((name, k) =>
    `${name && `${name}: `}${written(values[k])}${expected.length ? ` (model ${written(expected[k])})` : ""}`);
  const left = part(edges), right = edges.slice(first + 1, after + 1);
  const steps = list => list.flatMap(it => [it ?? NaN, it ?? NaN]), x = left.flatMap((it, k) => [it, right[k]]);
  const from = course.line ? Math.min(first + values.length, edges.length - 2) : null;
  return {
    first, extent: [...values, ...expected], bins: { left, right, text },
    data: course.line ? { x: edges.slice(first, from + 1), y: course.values.slice(first, from + 1).map(it => it ?? NaN) } : { x, y: steps(values) },
    model: expected.length ? { x, y: steps(expected) } : { x: [], y: [] },
  };
}

function withScale(course) {
  if (!course) return null;
  if (typeof course.scale === "number") return { ...course, scale: page.scales[course.scale] };
  const edges = Array.from({ length: course.values.length + 1 }, (_, k) => k / course.values.length);
  return course.scale ? course : { ...course, scale: { mode: Math.random(), edges, names: course.values.map(() => "") } };
}

// A finding's mark is in the middle of what shows of it. Its number makes way for that of a stronger one.
function marksOf(findings, [start, end], pixels) {
  const x = findings.map(it => it.end < start || it.start > end ? NaN : (Math.max(it.start, start) + Math.min(it.end, end)) / 2);
  const free = k => x.slice(0, k).every(it => !(Math.abs(it - x[k]) * pixels / (end - start) < 18));
  return { x, number: findings.map((it, k) => free(k) ? `${it.group}` : "") };
}

// No two regimes share a colour. Those with the most windows, and then the longest, get one, and the rest are grey.
function coloursOf(windows) {
  const sizes = new Map(), whole = Math.abs(windows.at(-1).end - windows[0].start);
  for (const it of windows) sizes.set(it.group, (sizes.get(it.group) ?? 0) + 1 + Math.abs(it.end - it.start) / whole);
  const first = [...sizes.keys()].sort((a, b) => sizes.get(b) - sizes.get(a));
  return windows.map(it => REGIMES[first.indexOf(it.group)] ?? "#8f969f66");
}

function isoTicks() {
  const minute = "%FT%H:%M", second = "%FT%T";
  return new Bokeh.DatetimeTickFormatter({
    microseconds: "%T.%f", milliseconds: "%T.%3N", seconds: second, minsec: second, minutes: minute, hourmin: minute,
    hours: minute, days: "%F", months: "%Y-%m", years: "%Y", context: null, boundary_scaling: false,
  });
}

function drawCourse(host, chart) {
  const coarse = withScale(chart.course ?? chart), finer = withScale(chart.finer), link = Link.of(coarse.scale);
  const [xs, ys] = [new Bokeh.Range1d({ start: link.range[0], end: link.range[1] }), new Bokeh.Range1d()];
  const plot = figure({ x_range: xs, y_range: ys, min_border_right: 24, x_axis_type: coarse.scale.dated ? "datetime" : "linear" });
  const [xaxis] = plot.xaxes, caption = host.parentElement.querySelector("figcaption");
  xaxis.ticker.desired_num_ticks = Math.max(3, Math.round(host.clientWidth / 130));
  if (coarse.scale.dated) xaxis.formatter = isoTicks();
  else if (coarse.ticks?.length) {
    xaxis.ticker = new Bokeh.FixedTicker({ ticks: coarse.ticks.map(it => it[0]) });
    xaxis.major_label_overrides = new Map(coarse.ticks.map(([at, text]) => [at, new Bokeh.PlainText({ text })]));
  } else withCommas(xaxis, link.whole[1] > 3000 ? link.whole[1] : 0); // years have no commas
  withCommas(plot.yaxes[0], extent(coarse.values)[1]);

  // Windows, findings and tooltips are placed on a range of their own, from 0 at the foot to 1 at the top.
  plot.extra_y_ranges = { frame: new Bokeh.Range1d({ start: 0, end: 1 }) };
  const framed = { y_range_name: "frame" }, spanning = { left: field("left"), right: field("right"), line_color: null, ...framed };
  const [windows, findings] = [chart.windows ?? [], chart.findings ?? []];
  const ceiling = 1 - 0.07 * !!windows.length - 0.13 * !!findings.length;
  const periods = list => ({ left: list.map(it => it.start), right: list.map(it => it.end), text: list.map(it => it.text) });
  const sources = { bins: source({ left: [], right: [], text: [] }), data: source({ x: [], y: [] }), model: source({ x: [], y: [] }) };
  const xy = { x: field("x"), y: field("y") };
  if (coarse.line) plot.line({ ...xy, source: sources.data, line_color: DATA, line_width: 1.8 });
  else plot.varea({ x: xy.x, y1: 0, y2: xy.y, source: sources.data, fill_color: DATA, fill_alpha: 0.6 });
  plot.line({ ...xy, source: sources.model, line_color: MODEL, line_width: 1.3 });
  if (coarse.cuts?.length) plot.segment({ x0: coarse.cuts, x1: coarse.cuts, y0: 0, y1: 1, line_color: MODEL, ...framed });
  tooltip(plot, plot.quad({ ...spanning, bottom: 0, top: ceiling, source: sources.bins, fill_alpha: 0 }), { attachment: "vertical" });
  if (windows.length) {
    const data = source({ ...periods(windows), colour: coloursOf(windows) });
    tooltip(plot, plot.quad({ ...spanning, bottom: 0.94, top: 1, source: data, fill_color: field("colour") }));
    plot.segment({ x0: field("left"), x1: field("left"), y0: 0.92, y1: 1, source: data, line_color: GREY, ...framed });
  }
  const marks = source({ ...periods(findings), x: findings.map(() => 0), number: findings.map(() => "") });
  if (findings.length) {
    const common = { x: xy.x, source: marks, level: "overlay", ...framed }; // not cut off at the frame
    plot.quad({ ...spanning, bottom: 0, top: ceiling + 0.02, source: marks, fill_color: FINDING, fill_alpha: 0.18 });
    tooltip(plot, plot.scatter({ ...common, y: ceiling + 0.025, marker: "inverted_triangle", size: 11, color: FINDING }));
    plot.text({ ...common, y: ceiling + 0.045, text: field("number"), text_align: "center", text_color: FINDING, text_font_size: "12px" });
  }

  let course = coarse, shown = null, updating = false;
  const pointer = element("hr", { hidden: true });
  const member = {
    host,
    update() {
      const [start, end] = link.range;
      course = finer && end - start < FINER_BELOW * (link.whole[1] - link.whole[0]) ? finer : coarse;
      shown = binsOf(course, link.range);
      const [low, high] = extent(shown.extent), least = Math.min(...shown.extent.map(it => it ?? Infinity));
      // A line that stays far above zero would look flat over it.
      const foot = course.line && least > 0.75 * high && least < high ? least - 0.1 * (high - least) : low * 1.05;
      updating = true;
      xs.setv({ start, end });
      updating = false;
      ys.setv({ start: foot, end: foot + ((high - foot) * 1.05 || 1) / ceiling });
      for (const name in sources) sources[name].data = shown[name];
      marks.data = { ...periods(findings), ...marksOf(findings, link.range, host.clientWidth) };
      caption.firstChild.textContent = course.caption;
      host.dataset.range = `${start} ${end}`;
    },
    point(x) {
      const [start, end] = link.range, { edges } = course.scale, inside = x !== null && (x - edges[0]) * (x - edges.at(-1)) <= 0;
      caption.lastChild.textContent = inside ? shown.bins.text[binOf(edges, x) - shown.first] ?? "" : "";
      pointer.hidden = !inside;
      const right = plot.min_border_right, left = host.clientWidth - right - plot.inner_width;
      if (inside) pointer.style.left = `${left + plot.inner_width * (x - start) / (end - start)}px`;
    },
  };
  member.update();
  // A finger that drags must scroll the page. The timeline's buttons zoom there.
  if (!matchMedia("(pointer: coarse)").matches) plot.add_tools(new Bokeh.BoxZoomTool({ dimensions: "width" }));
  plot.on_event("rangesupdate", () => updating || link.zoom(xs.start, xs.end));
  plot.on_event("doubletap", () => link.zoom(...link.whole));
  for (const name of ["mousemove", "tap"]) plot.on_event(name, event => link.point(event.x >= xs.start && event.x <= xs.end ? event.x : null));
  host.addEventListener("mouseleave", () => link.point(null));
  return show(host, plot).then(view => {
    host.append(pointer);
    link.members.add(member);
    if (host.dataset.range !== link.range.join(" ")) member.update();
    host.removeChart = () => {
      link.members.delete(member);
      views.delete(host);
      view.remove();
    };
  });
}

function drawPlot(host, { series, log }) {
  const padded = range_padding => new Bokeh.DataRange1d({ range_padding });
  const plot = figure({ x_axis_type: log ? "log" : "linear", x_range: padded(0.15), y_range: padded(0.4) });
  const all = series.flatMap(it => it.points);
  plot.xaxes[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0,0" });
  const wide = Math.max(...all.map(it => it.x)) > 100 * Math.min(...all.map(it => it.x));
  const round = [...Array(19).keys()].flatMap(power => (wide ? [1] : [1, 2, 5]).map(it => it * 10 ** power));
  if (log) plot.xaxes[0].ticker = new Bokeh.FixedTicker({ ticks: round });
  else plot.xaxes[0].ticker.min_interval = 1;
  withCommas(plot.yaxes[0], extent(all.map(it => it.y))[1]);
  series.forEach((one, k) => {
    const points = one.points.filter(it => it.y !== null), color = [DATA, MODEL, GREY][k % 3];
    const [x, y] = [points.map(it => it.x), points.map(it => it.y)];
    const ranged = points.filter(it => it.interval && !it.interval.includes(null)), at = ranged.map(it => it.x);
    plot.segment({ x0: at, x1: at, y0: ranged.map(it => it.interval[0]), y1: ranged.map(it => it.interval[1]), color, line_width: 6, line_alpha: 0.4 });
    if (one.joined) plot.line({ x, y, color, line_width: 1.5 });
    const text = points.map(it => `${written(it.x)}: ${written(it.y)}${it.label && ` (${it.label})`}`);
    tooltip(plot, plot.scatter({ x: field("x"), y: field("y"), source: source({ x, y, text }), size: 7, color }));
  });
  for (const it of all.filter(it => it.y !== null && (it.label || it.chosen))) {
    const place = { x: [it.x], y: [it.y] };
    plot.scatter({ ...place, size: it.chosen ? 15 : 9, fill_color: null, line_color: it.chosen ? FINDING : GREY, line_width: 2 });
    plot.text({ ...place, text: [it.label], y_offset: it.chosen ? -10 : -7, text_align: "center", text_color: GREY, text_font_size: "12px" });
  }
  return show(host, plot);
}

function drawMap(host, { values, box: [west, east, south, north], unit, names, geographic }) {
  const flat = Float32Array.from(values.flat(), it => it ?? NaN), [low, high] = extent(values.flat()), most = Math.max(-low, high) || 1;
  const plot = figure({ x_range: [west, east], y_range: [south, north], min_border_left: 44 });
  const color_mapper = new Bokeh.LinearColorMapper({ palette: DIVERGING, low: -most, high: most, nan_color: "#8f969f" });
  const image = Bokeh.require("core/util/ndarray").ndarray(flat, { dtype: "float32", shape: [values.length, values[0].length] });
  const drawn = plot.image({ image: [image], x: west, y: south, dw: east - west, dh: north - south, color_mapper });
  const degrees = (axis, start, end, name) => {
    const step = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60].find(it => (end - start) / it <= 6) ?? 60, ticks = [];
    for (let k = Math.ceil(start / step); k * step <= end; k++) ticks.push(+(k * step).toFixed(1));
    axis.ticker = new Bokeh.FixedTicker({ ticks });
    axis.major_label_overrides = new Map(ticks.map(it => [it, name(it)]));
  };
  const side = (value, letters) => `${+Math.abs(value).toFixed(1)}°${value % 180 ? letters[+(value < 0)] : ""}`;
  if (geographic) {
    degrees(plot.xaxes[0], west, east, it => side((it + 540) % 360 - 180, "EW"));
    degrees(plot.yaxes[0], south, north, it => side(it, "NS"));
  }
  plot.add_layout(new Bokeh.ColorBar({
    color_mapper, height: 9, padding: 4, background_fill_color: null, major_label_text_color: GREY,
    major_label_text_font_size: "12px", major_tick_line_color: null,
  }), "below");
  plot.add_tools(new Bokeh.HoverTool({ renderers: [drawn], tooltips: [[names[0], "$y{0.0}"], [names[1], "$x{0.0}"], [unit || "value", "@image"]] }));
  return show(host, plot);
}

const views = new Map();

async function show(host, plot) {
  const view = await Bokeh.Plotting.show(plot, host.appendChild(element("div")));
  views.set(host, view);
  return view;
}

// Work on charts waits in a queue, so that the page stays alive. Those on the screen go first.
const waiting = new Map();
let working = false;

// Bokeh paints in the frame after a pause of up to 1/60 s. A view's `ready` never settles if that pause ran late.
const painted = () => new Promise(resolve => setTimeout(requestAnimationFrame, 20, resolve));

function schedule(host, work) {
  waiting.set(host, work);
  if (!working) setTimeout(workOff);
  document.querySelector("main").ariaBusy = working = true;
}

async function workOff() {
  const distance = host => {
    const { top, bottom } = host.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom, 0);
  };
  const host = [...waiting.keys()].reduce((best, it) => distance(it) < distance(best) ? it : best), work = waiting.get(host);
  waiting.delete(host);
  try {
    if (host.isConnected) await work();
    if (!waiting.size) await painted();
  } finally {
    working = waiting.size > 0;
    if (working) setTimeout(workOff);
    document.querySelector("main").ariaBusy = working;
  }
}

function draw(host, chart) {
  if (chart.kind === "columns") return drawColumns(host, chart);
  schedule(host, () => ({ plot: drawPlot, map: drawMap }[chart.kind] ?? drawCourse)(host, chart));
}

const linkOf = place => {
  const host = place.closest("section").querySelector(".of-timeline .chart");
  return [Link.of(page.scales[page.charts[host.dataset.chart].course.scale]), host];
};

function act(target) {
  const button = target.closest("[data-zoom]"), row = target.closest("[data-period]");
  if (button) {
    const [link] = linkOf(button), [start, end] = link.range, width = end - start;
    const moves = { in: [1 / 3, -1 / 3], out: [-1, 1], earlier: [-0.5, -0.5], later: [0.5, 0.5] }[button.dataset.zoom];
    link.zoom(...(moves ? [start + moves[0] * width, end + moves[1] * width] : link.whole));
  } else if (row) {
    const [link, host] = linkOf(row), [start, end] = row.dataset.period.split(" ").map(Number);
    const margin = Math.max(end - start, (link.whole[1] - link.whole[0]) / 200);
    link.zoom(start - margin, end + margin);
    host.parentElement.scrollIntoView({ block: "nearest" });
  }
}

// Paper has no clicks and another width: what is folded opens, and each chart gets a copy that scales.
function preparePrint() {
  const folded = [...document.querySelectorAll("details:not([open])")], copies = [];
  for (const it of folded) it.open = true;
  for (const [host, view] of views) {
    const copy = view.export("svg").canvas.cloneNode(true);
    copy.setAttribute("viewBox", `0 0 ${host.firstChild.clientWidth} ${host.firstChild.clientHeight}`);
    copies.push(host.appendChild(copy));
  }
  addEventListener("afterprint", () => {
    for (const it of folded) it.open = false;
    for (const it of copies) it.remove();
  }, { once: true });
}

page.scales.forEach(Link.of);
for (const host of document.querySelectorAll("[data-chart]")) draw(host, page.charts[host.dataset.chart]);
document.querySelector("main").ariaBusy = working;
document.addEventListener("click", event => act(event.target));
document.addEventListener("keydown", event => event.key === "Enter" && event.target.matches("tr") && act(event.target));
addEventListener("beforeprint", preparePrint);
