// The look-up: a label's components, its shares and its history. Its data is parsed at the first search.
const search = document.getElementById("search"), matches = document.getElementById("matches");
const SHOWN = 2, OFFERED = 24; // of the labels that match
let modes = null;

function unpacked([type, base64]) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let k = 0; k < text.length; k++) bytes[k] = text.charCodeAt(k);
  return new globalThis[`${type}Array`](bytes.buffer);
}

function loadModes() {
  const models = JSON.parse(document.getElementById("labels").textContent);
  for (const mode of models.flatMap(it => it.modes)) {
    mode.totals &&= unpacked(mode.totals);
    for (const table of [mode.loadings, mode.history].filter(Boolean)) {
      for (const name of ["counts", "columns", "values"]) table[name] = unpacked(table[name]);
    }
  }
  return models.flatMap(model => model.modes.map(mode => ({
    ...mode, model, several: models.length > 1, folded: mode.labels.map(it => it.toLowerCase()),
  })));
}

// A row of a sparse table as pairs of a column and a value, or null if the table is shorter.
function rowOf(table, row) {
  if (!table || row >= table.rows) return null;
  const first = table.counts.slice(0, row).reduce((sum, it) => sum + it, 0);
  return Array.from({ length: table.counts[row] }, (_, k) => [table.columns[first + k], table.values[first + k]]);
}

// Exact matches come first, then labels that start with the text, each kind heaviest first.
function find(text) {
  const query = text.toLowerCase(), found = [];
  for (const mode of modes ??= loadModes()) {
    mode.folded.forEach((label, row) => {
      const at = label.indexOf(query);
      if (at >= 0) found.push({ mode, row, kind: mode.labels[row] === text ? 0 : label === query ? 1 : at ? 3 : 2 });
    });
  }
  return found.sort((a, b) => a.kind - b.kind || a.row - b.row);
}

const percent = share => share < 0.001 ? "under 0.1%" : `${(100 * share).toFixed(share < 0.095 ? 1 : 0)}%`;

function componentsOf(model, loadings) {
  const part = ([k, loading]) => (loading * model.sizes[k]) ** (model.positive ? 1 : 2);
  const whole = loadings.reduce((sum, it) => sum + part(it), 0);
  const cell = (tag, textContent, k) => element(tag, { textContent, className: k ? "" : "words" });
  const row = (tag, cells) => element("tr", {}, ...cells.map((it, k) => cell(tag, it, k)));
  const rows = [...loadings].sort((a, b) => part(b) - part(a)).map(it => {
    const [k, loading] = it, { number, name } = model.components[k];
    return row("td", [`${number}. ${name}`, percent(part(it) / whole), model.positive ? percent(loading) : written(loading)]);
  });
  const titles = ["component", "share of this label", model.positive ? "its share of the component" : "loading"];
  return element("figure", {}, element("table", {}, row("th", titles), ...rows));
}

function chartsOf({ model, history, others }, row, loadings) {
  if (!model.scale) return [];
  const { scale, hours, days } = model, size = scale.names.length, own = rowOf(history, row);
  const fitted = scale.names.map((_, bin) => loadings.reduce((sum, [k, it]) => sum + it * others[k] * model.courses[k][bin], 0));
  if (!own) return [{ kind: "course", caption: `${model.fitted} by ${model.width}`, scale, values: fitted, line: true }];
  const values = new Array(size + 31).fill(0), what = model.quantity[0].toUpperCase() + model.quantity.slice(1);
  for (const [column, value] of own) values[column] = value;
  return [
    { kind: "course", caption: `${what} by ${model.width}`, scale, values: values.slice(0, size), expected: fitted },
    { kind: "columns", caption: `${what} by hour of the day`, labels: hours, values: values.slice(size, size + hours.length) },
    { kind: "columns", caption: `${what} by day of the week`, labels: days, values: values.slice(size + 24, size + 24 + days.length) },
  ].filter(it => it.values.length);
}

function showLabel({ mode, row }) {
  const { model } = mode, loadings = rowOf(mode.loadings, row), total = mode.totals?.[row];
  const amount = total === undefined ? "" : model.quantity === "events" ? `${written(total)} event${total === 1 ? "" : "s"}; ` : `${model.quantity} ${written(total)}; `;
  const note = `${amount}number ${written(row + 1)} of ${written(mode.size)} by its weight in the model${mode.several ? ` "${model.step}"` : ""}`;
  const figures = element("div", { className: "figures" });
  if (model.components.length && loadings.length) figures.append(componentsOf(model, loadings));
  matches.append(element("article", {}, element("h3", { textContent: `${mode.name}: ${mode.labels[row]}` }), element("p", { textContent: note }), figures));
  for (const chart of chartsOf(mode, row, loadings)) {
    const host = element("div", { className: "chart" });
    const caption = element("figcaption", {}, element("span", { textContent: chart.caption }), element("output"));
    figures.append(element("figure", { className: `of-${chart.kind}` }, caption, host));
    draw(host, chart);
  }
}

function lookUp() {
  for (const host of matches.querySelectorAll(".chart")) host.removeChart?.();
  matches.replaceChildren();
  const text = search.value.trim();
  if (!text) return;
  const found = find(text), exact = found.filter(it => it.kind === found[0].kind && it.kind < 2).length;
  const shown = Math.min(exact || 1, Math.max(SHOWN, modes.length));
  found.slice(0, shown).forEach(showLabel);
  const offered = [...new Set(found.slice(shown, shown + 4 * OFFERED).map(it => it.mode.labels[it.row]))].slice(0, OFFERED);
  const buttons = offered.map(label => element("button", { textContent: label, onclick: () => choose(label) }));
  const told = !found.length ? "No label on this page has that text." : found.length > shown ? `${written(found.length - shown)} more:` : "";
  matches.append(element("div", { className: "others" }, element("small", { textContent: told }), ...buttons));
}

function choose(label) {
  search.value = label;
  lookUp();
}

search?.addEventListener("input", lookUp);
// A long label is cut short in its bar.
for (const it of document.querySelectorAll("[data-label]")) it.onclick = () => search && choose(it.textContent.replace(/\.\.\.$/, ""));
