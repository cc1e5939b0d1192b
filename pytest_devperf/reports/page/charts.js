// Drawing with Plotly, which is unpacked when the first chart comes into view.
const COLOURS = ["#2f86d6", "#d9730d", "#14a37f", "#c7609f", "#8a74e0", "#a38f00", "#8b949e"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star", "hexagon"];
const dark = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
// Plotly reads some HTML in labels.
const label = (text) => String(text).replace(/[&<>]/g, (found) => `&#${found.charCodeAt(0)};`);
const marker = (index) => ({
  color: COLOURS[index % COLOURS.length],
  symbol: SYMBOLS[index % SYMBOLS.length],
  size: 7,
});

let unpacking;
async function unpackPlotly() {
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // verdicts first
  const packed = atob(byId("plotly").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.head.append(element("script", {}, await new Response(stream).text()));
}

async function draw(chart) {
  await (unpacking ??= unpackPlotly());
  if (!chart.isConnected) return;
  const { traces, x, y, ...rest } = chart.plan();
  const axis = ({ title, ...settings }) => ({
    title: { text: title, standoff: 6 },
    gridcolor: colour("line"),
    zeroline: false,
    automargin: true,
    ...settings,
  });
  const layout = {
    xaxis: axis(x),
    yaxis: axis(y),
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { color: colour("text"), family: "system-ui, sans-serif" },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: true,
    ...rest,
  };
  await Plotly.react(chart, traces, layout, { responsive: true, displayModeBar: false });
}

const waiting = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      waiting.unobserve(target);
      draw(target);
    }
  },
  { rootMargin: "300px" },
);
dark.addEventListener("change", () => document.querySelectorAll(".js-plotly-plot").forEach(draw));

// `plan` returns the traces, the two axes, and anything else for the layout.
function figure(title, plan, control) {
  const chart = element("div", { class: "chart", role: "img", "aria-label": title });
  chart.plan = plan;
  waiting.observe(chart);
  control?.addEventListener("change", () => draw(chart));
  return element("figure", {}, element("figcaption", {}, element("h2", {}, title), control), chart);
}

function guide(name, x, y, dash, tint = "quiet") {
  return { name, x, y, mode: "lines", line: { dash, color: colour(tint), width: 1.5 } };
}
