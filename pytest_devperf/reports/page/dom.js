// The data, and helpers. Text reaches the page only as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

function definitions(pairs) {
  return pairs
    .filter(([, value]) => value)
    .flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

const rounded = (value) => String(Number(value.toPrecision(3)));
const percent = (value) => (value == null ? "–" : `${value.toFixed(1)}%`);
const signed = (value) => (value > 0 ? "+" : "") + percent(value);
const gbps = (item) => item.bytes / item.us / 1e3;

function duration(us) {
  if (us == null) return "–";
  if (us >= 1e6) return `${rounded(us / 1e6)} s`;
  return us >= 1e3 ? `${rounded(us / 1e3)} ms` : `${rounded(us)} µs`;
}
