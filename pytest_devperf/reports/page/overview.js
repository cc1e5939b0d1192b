// The charts of the whole run.
const FEW_OPERATORS = 8;
const EAGER = /^(py)?torch$|eager|naive|native|baseline|huggingface|cublas|^ref/i;
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const most = (items, valueOf) => items.reduce((best, item) => Math.max(best, valueOf(item)), -Infinity);
const least = (items, valueOf) => -most(items, (item) => -valueOf(item));

// Logarithmic, with a few ticks at powers of two.
function sizeAxis(title, items) {
  const powerOf = (item) => Math.log2(item.bytes);
  const [low, high] = [Math.floor(least(items, powerOf)), Math.ceil(most(items, powerOf))];
  const powers = [];
  for (let power = low; power <= high; power += Math.ceil((high - low + 1) / 6)) powers.push(power);
  return {
    title,
    type: "log",
    range: [low - 0.5, high + 0.5].map((power) => power * Math.log10(2)),
    tickvals: powers.map((power) => 2 ** power),
    ticktext: powers.map((power) => `${2 ** (power % 10)} ${SIZE_UNITS[Math.floor(power / 10)]}`),
  };
}

function series(items, nameOf, xOf, yOf) {
  return grouped(items, nameOf).map(([name, members], index) => ({
    name: label(name),
    x: members.map(xOf),
    y: members.map(yOf),
    text: members.map((item) => label(item.id)),
    mode: "markers",
    marker: marker(index),
    cliponaxis: false,
    hovertemplate: "%{text}<br>%{x}, %{y:.3g}<extra></extra>",
  }));
}

// A chart of one operator's cases, or of all where they are few enough to tell apart.
function byOperator(title, items, plan) {
  if (!items.length) return null;
  const operators = [...new Set(items.map((item) => item.operator))].sort();
  const options = operators.map((name) => element("option", { value: name }, name));
  const all = element("option", { value: "" }, "all operators");
  const choice = element("select", { "aria-label": `Operator for: ${title}` }, all, ...options);
  choice.value = operators.length > FEW_OPERATORS && items.length > 200 ? operators[0] : "";
  const chosen = () => items.filter((item) => !choice.value || item.operator === choice.value);
  const nameOf = (item) => (choice.value ? item.dtype : item.operator);
  return figure(title, () => plan(chosen(), nameOf), choice);
}

function utilizationPlan(items, nameOf) {
  return {
    traces: series(items, nameOf, (item) => item.bytes, (item) => item.utilization),
    x: sizeAxis("bytes read and written", items),
    y: { title: "utilization", ticksuffix: "%", rangemode: "tozero" },
  };
}

function busPlan(items, nameOf) {
  const withGroup = (item) => `${nameOf(item)}, ${item.group} ranks`;
  return {
    traces: series(items, withGroup, (item) => item.bytes, (item) => gbps(item) * item.busFactor),
    x: sizeAxis("message size", items),
    y: { title: "bus bandwidth (GB/s)", rangemode: "tozero" },
  };
}

function rooflinePlan(items, nameOf) {
  const intensity = (item) => item.flops / item.bytes;
  const gflops = (item) => item.flops / item.us / 1e3;
  const limit = most(items, (item) => item.limit);
  const peakOf = (members) => most(members, (item) => item.peakTflops * 1e3);
  const measured = grouped(items.filter((item) => item.peakTflops), (item) => item.computeDtype);
  const roofs = measured.map(([dtype, members]) => [`${label(dtype)} peak`, peakOf(members)]);
  if (!roofs.length) roofs.push(["fastest case here", most(items, gflops)]); // an older record
  const best = most(roofs, ([, peak]) => peak);
  const left = Math.min(least(roofs, ([, peak]) => peak) / limit, least(items, intensity)) / 2;
  const right = Math.max(best / limit, most(items, intensity)) * 2;
  const roof = ([name, peak]) =>
    guide(`${name}, ${rounded(peak)} GFLOP/s`, [peak / limit, right], [peak, peak], "dash");
  return {
    traces: [
      guide(`memory limit, ${rounded(limit)} GB/s`, [left, best / limit], [left * limit, best], "solid"),
      ...roofs.map(roof),
      ...series(items, nameOf, intensity, gflops),
    ],
    x: { title: "FLOPs per byte", type: "log", dtick: 1 },
    y: { title: "GFLOP/s", type: "log", dtick: "D2", minorloglabels: "complete" },
  };
}

// Each case with a reference, and each point of a script beside its plot's eager provider.
function speedups() {
  const points = report.cases.filter((item) => item.speedup).map((item) => ({
    ...item,
    operator: `${item.operator} over ${item.speedup.over}`,
    provider: [item.operator, item.mode, item.dtype].filter(Boolean).join(", "),
    shape: item.shapes,
    ratio: item.speedup.ratio,
  }));
  const plotted = report.cases.filter((item) => item.point && item.us);
  for (const [plot, members] of grouped(plotted, (item) => item.point.plot)) {
    const providers = [...new Set(members.map((item) => item.point.provider))].sort();
    const eager = providers.find((name) => EAGER.test(name)) ?? providers[0];
    const own = members.filter((item) => item.point.provider === eager);
    const times = new Map(own.map((item) => [item.point.x, item.us]));
    for (const item of members) {
      const { provider, x } = item.point;
      if (provider === eager || !times.has(x)) continue;
      points.push({ ...item, operator: `${plot} over ${eager}`, provider: `${plot}, ${provider}`, shape: x, ratio: times.get(x) / item.us });
    }
  }
  return points.sort((a, b) => a.bytes - b.bytes || collator.compare(a.shape, b.shape));
}

function speedupPlan(items) {
  const shapes = [...new Set(items.map((item) => label(item.shape)))];
  const lines = series(items, (item) => item.provider, (item) => label(item.shape), (item) => item.ratio);
  return {
    traces: [
      ...lines.map((line) => ({ ...line, mode: "lines+markers" })),
      guide("as fast as the reference", [shapes[0], shapes.at(-1)], [1, 1], "dash"),
    ],
    x: { title: "shape", type: "category", categoryarray: shapes },
    y: { title: "speed-up", ticksuffix: "×", rangemode: "tozero" },
  };
}

function showOverview() {
  const measured = report.cases.filter((item) => item.utilization);
  const local = measured.filter((item) => !item.group);
  const figures = [
    byOperator("Utilization against size", local, utilizationPlan),
    byOperator("Bus bandwidth against message size", measured.filter((item) => item.group), busPlan),
    byOperator("Roofline", local.filter((item) => item.flops), rooflinePlan),
    byOperator("Speed-up by shape", speedups(), speedupPlan),
  ];
  byId("overview").append(...figures.filter(Boolean));
}
