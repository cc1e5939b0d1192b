// The charts of the whole run.
const FEW_OPERATORS = 8;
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
  const [limit, best] = [most(items, (item) => item.limit), most(items, gflops)];
  const ridge = best / limit;
  const left = Math.min(ridge, least(items, intensity)) / 2;
  const right = Math.max(ridge, most(items, intensity)) * 2;
  return {
    traces: [
      guide(`memory limit, ${rounded(limit)} GB/s`, [left, ridge], [left * limit, best], "solid"),
      guide("fastest case here", [ridge, right], [best, best], "dash"),
      ...series(items, nameOf, intensity, gflops),
    ],
    x: { title: "FLOPs per byte", type: "log", dtick: 1 },
    y: { title: "GFLOP/s", type: "log", dtick: "D2", minorloglabels: "complete" },
  };
}

function showOverview() {
  const measured = report.cases.filter((item) => item.utilization);
  const local = measured.filter((item) => !item.group);
  const figures = [
    byOperator("Utilization against size", local, utilizationPlan),
    byOperator("Bus bandwidth against message size", measured.filter((item) => item.group), busPlan),
    byOperator("Roofline", local.filter((item) => item.flops), rooflinePlan),
  ];
  byId("overview").append(...figures.filter(Boolean));
}
