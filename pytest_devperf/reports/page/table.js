// The table of verdicts, with its filters, order and pages.
const PAGE_ROWS = 50;
const MARKS = { error: "✖", regressed: "▼", inconclusive: "?", new: "+", improved: "▲", pass: "✓", skipped: "–" };
const COLUMNS = [
  { title: "verdict", key: "rank" },
  { title: "case", key: "id" },
  { title: "latency or cost", key: "us", shown: (_, item) => `${item.times?.[0] ?? "–"}${item.predicted ? " (predicted)" : ""}` },
  { title: "baseline", key: "baselineUs", shown: (_, item) => item.times?.[1] ?? "–" },
  { title: "change", key: "change", shown: signed },
  { title: "utilization", key: "utilization", shown: (_, item) => item.share ?? "–" },
];
const view = { verdict: null, words: [], key: "rank", direction: 1, page: 0 };
const opened = new Set(report.cases.slice(0, 1)); // the worst case explains itself at once
const collator = new Intl.Collator("en", { numeric: true });

function change(settings) {
  Object.assign(view, { page: 0 }, settings);
  showTable();
}

function selected() {
  const { verdict, words, key, direction } = view;
  const fits = (item) => words.every((word) => item.searched.includes(word));
  const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b) * direction;
  return report.cases
    .filter((item) => (!verdict || item.verdict === verdict) && fits(item))
    .sort((a, b) => (a[key] == null) - (b[key] == null) || order(a[key], b[key]) || 0);
}

function detailsRow(item) {
  return element("tr", { class: "opened" }, element("td", { colspan: COLUMNS.length }, caseDetails(item)));
}

function discardCharts(node) {
  node.querySelectorAll(".chart").forEach((chart) => waiting.unobserve(chart));
  node.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
}

function rows(item) {
  const name = element("button", { class: "name", "aria-expanded": String(opened.has(item)) }, item.id);
  const news = !["pass", "new"].includes(item.verdict);
  const row = element(
    "tr",
    { class: "case" },
    element("td", { class: item.verdict }, `${MARKS[item.verdict]} ${item.verdict}`),
    element("td", {}, name, news && element("div", { class: "reason quiet" }, item.reason.split("\n").slice(0, 2).join("\n"))),
    ...COLUMNS.slice(2).map(({ key, shown }) => element("td", { class: "number" }, shown(item[key], item))),
  );
  row.onclick = () => {
    if (opened.delete(item)) {
      discardCharts(row.nextSibling);
      row.nextSibling.remove();
    } else {
      opened.add(item);
      row.after(detailsRow(item));
    }
    name.setAttribute("aria-expanded", opened.has(item));
  };
  return opened.has(item) ? [row, detailsRow(item)] : [row];
}

function showTable() {
  const items = selected();
  const first = view.page * PAGE_ROWS;
  const last = Math.min(first + PAGE_ROWS, items.length);
  const body = byId("cases").tBodies[0];
  discardCharts(body);
  body.replaceChildren(...items.slice(first, last).flatMap(rows));
  for (const { key, heading } of COLUMNS) {
    const order = view.direction > 0 ? "ascending" : "descending";
    heading.setAttribute("aria-sort", key === view.key ? order : "none");
  }
  for (const button of byId("verdicts").children) {
    button.setAttribute("aria-pressed", button.value === (view.verdict ?? ""));
  }
  const turn = (text, step, disabled) =>
    items.length > PAGE_ROWS &&
    element("button", { disabled, onclick: () => change({ page: view.page + step }) }, text);
  const place = items.length ? `${first + 1} to ${last} of ${items.length}` : "No case matches.";
  const controls = [turn("Previous", -1, first === 0), turn("Next", 1, last === items.length)];
  byId("pages").replaceChildren(...controls.filter(Boolean), element("span", { class: "quiet" }, place));
}

function showControls() {
  for (const column of COLUMNS) {
    const { key, title, shown } = column;
    const onclick = () => change({ key, direction: key === view.key ? -view.direction : 1 });
    column.heading = element("th", { class: shown ? "number" : "" }, element("button", { onclick }, title));
  }
  byId("cases").tHead.append(element("tr", {}, ...COLUMNS.map((column) => column.heading)));
  const filter = (verdict, text) =>
    element("button", { value: verdict ?? "", class: verdict ?? "", onclick: () => change({ verdict }) }, text);
  byId("verdicts").append(
    filter(null, `all ${report.cases.length}`),
    ...Object.entries(report.counts).map(([name, count]) => filter(name, `${MARKS[name]} ${count} ${name}`)),
  );
  byId("search").oninput = (event) => change({ words: event.target.value.toLowerCase().split(/\s+/) });
}

function showKernels() {
  const [titles, ...kernels] = report.kernels;
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  if (!kernels.length) return;
  const table = element("table", {}, row("th", titles), ...kernels.map((cells) => row("td", cells)));
  byId("kernels").append(element("h2", {}, "Kernels by target"), table);
}

function showRun() {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  byId("setting").append(report.setting);
  byId("remarks").append(
    ...report.steps.map((step) => element("li", {}, element("code", {}, step))),
    ...report.remarks.map((remark) => element("li", {}, remark)),
  );
  const environment = Object.entries(report.environment).map(([key, value]) => [key, text(value)]);
  byId("environment").append(...definitions(environment));
}

report.cases.forEach((item, rank) => {
  const searched = [item.id, item.verdict, item.operator, item.dtype, item.reason].join(" ");
  Object.assign(item, { rank, searched: searched.toLowerCase() });
});
showRun();
showControls();
showTable();
showKernels();
showOverview();
