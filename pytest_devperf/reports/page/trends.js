// A history: its findings, and a chart for each case, those that changed first.
const MOST_CHARTS = 24;

function trendPlan({ runs, us, changes }) {
  const places = runs.each ?? us.map((_, index) => runs.first + index);
  const line = {
    x: places.map((place) => place + 1),
    y: us,
    text: places.map((place) => label(report.runs[place])),
    mode: us.length > 150 ? "lines" : "lines+markers",
    marker: { ...marker(0), size: 5 },
    hovertemplate: "%{text}<br>%{y} µs<extra></extra>",
  };
  const tint = (change) => colour(change.pct < 0 ? "bad" : "good");
  const across = (change) => ({ x0: change.at + 0.5, x1: change.at + 0.5, y0: 0, y1: 1, yref: "paper" });
  return {
    traces: [line],
    x: { title: "run, oldest first" },
    y: { title: "µs a call", exponentformat: "none" },
    showlegend: false,
    shapes: changes.map((change) => ({
      type: "line",
      ...across(change),
      line: { color: tint(change), dash: change.drift ? "dot" : "dash", width: 1.5 },
    })),
    annotations: changes.map((change) => ({
      x: change.at + 0.5,
      y: 1,
      yref: "paper",
      xanchor: "right",
      showarrow: false,
      text: (change.drift ? "drift " : "") + signed(change.pct),
      font: { color: tint(change) },
    })),
  };
}

function showTrends() {
  const wanted = byId("search").value.toLowerCase();
  const several = new Set(report.cases.map((item) => item.deviceClass)).size > 1;
  const name = (item) => (several ? `${item.id} on ${item.deviceClass}` : item.id);
  const found = report.cases.filter((item) => name(item).toLowerCase().includes(wanted));
  const shown = found.slice(0, MOST_CHARTS);
  byId("count").textContent = `${shown.length} of ${found.length} cases`;
  byId("trends").replaceChildren(...shown.map((item) => figure(name(item), () => trendPlan(item))));
}

byId("remarks").append(...report.remarks.map((text) => element("li", {}, text)));
byId("findings").append(...report.findings.map((text) => element("pre", {}, text)));
byId("search").oninput = showTrends;
showTrends();
