// What an opened row shows.
const TIMED_CHECKS = ["time", "floor", "work"];

function samplesPlan(item) {
  const side = (name, processes, index) => ({
    name,
    // Each process's samples spread out, in the order taken, around its number.
    x: processes.flatMap((times, at) => times.map((_, n) => at + 0.6 + (0.8 * (n + 0.5)) / times.length)),
    y: processes.flat(),
    mode: "markers",
    marker: { ...marker(index), size: 6 },
    hovertemplate: "%{y} µs<extra></extra>",
  });
  const across = [0.5, item.samples.length + 0.5];
  const level = (name, us, ...style) => guide(name, across, [us, us], ...style);
  const traces = [side("this run", item.samples, 0)];
  if (item.baseSamples) traces.push(side("base", item.baseSamples, 1));
  if (item.baselineUs) {
    const allowed = item.baselineUs / (1 - item.tolerance / 100);
    traces.push(level("baseline", item.baselineUs, "solid", "text"));
    traces.push(level(`${item.tolerance}% drop`, allowed, "dash", "bad"));
  }
  return {
    traces,
    x: { title: item.baseSamples ? "pair of processes" : "process", dtick: 1, showgrid: false },
    y: { title: "µs a call, as timed", exponentformat: "none" },
  };
}

function memoryPlan({ now, before }) {
  const inGib = Math.max(...now) > 2048;
  const side = (name, levels, index) => ({
    name,
    x: levels.map((_, at) => (100 * at) / Math.max(levels.length - 1, 1)),
    y: levels.map((mib) => (inGib ? mib / 1024 : mib)),
    mode: "lines",
    line: { color: COLOURS[index] },
  });
  const traces = [side("now", now, 0)];
  if (before) traces.push(side("before", before, 1));
  const x = { title: "share of the call's allocations", ticksuffix: "%" };
  return { traces, x, y: { title: inGib ? "GiB" : "MiB", rangemode: "tozero" } };
}

// Each lane is a row of bars, which are as dark as it is busy.
function lanesPlan(sides) {
  const traces = Object.entries(sides).flatMap(([side, { duration_us: us, busy }]) =>
    Object.entries(busy).map(([lane, levels]) => {
      const width = us / 1000 / levels.length;
      const shares = [...levels].map((level) => level / 9);
      return {
        type: "bar",
        orientation: "h",
        y: shares.map(() => label(`${side}: ${lane}`)),
        base: shares.map((_, at) => at * width),
        x: shares.map(() => width),
        hoverinfo: "text",
        hovertext: shares.map((share) => `${Math.round(100 * share)}% busy`),
        marker: { color: COLOURS[side === "now" ? 0 : 1], opacity: shares },
      };
    }),
  );
  const y = { type: "category", autorange: "reversed" };
  return { traces, x: { title: "ms (predicted)" }, y, showlegend: false, barmode: "overlay" };
}

function timelinePlan({ timeline }) {
  const bars = {
    type: "bar",
    orientation: "h",
    y: timeline.map((step) => label(step.stream)),
    base: timeline.map((step) => step.start * 1e6),
    x: timeline.map((step) => (step.end - step.start) * 1e6),
    text: timeline.map((step) => label(step.name)),
    textposition: "inside",
    hoverinfo: "text",
    hovertext: timeline.map((step) => label(step.name)),
    marker: { color: colour("accent"), line: { color: colour("page"), width: 1 } },
  };
  const y = { title: "stream", type: "category", autorange: "reversed" };
  return { traces: [bars], x: { title: "µs" }, y, showlegend: false, barmode: "overlay" };
}

function racePlan({ winner, candidates }) {
  const entries = Object.entries(candidates);
  const fate = (name, { status, seconds }) =>
    status !== "ok" ? status : `${name === winner ? "★ wins, " : ""}${duration(seconds * 1e6)}`;
  const bars = {
    type: "bar",
    orientation: "h",
    y: entries.map(([name]) => label(name)),
    x: entries.map(([, candidate]) => (candidate.seconds ?? 0) * 1e6),
    text: entries.map((entry) => fate(...entry)),
    hoverinfo: "text",
    hovertext: entries.map(([, candidate]) => label(candidate.reason)),
    marker: { color: entries.map(([name]) => colour(name === winner ? "accent" : "quiet")) },
  };
  const y = { type: "category", autorange: "reversed" };
  return { traces: [bars], x: { title: "µs a call" }, y, showlegend: false };
}

function historyPlan({ history }) {
  const line = {
    x: history.map((_, index) => index + 1),
    y: history,
    text: report.runs.map(label),
    mode: "lines+markers",
    marker: marker(0),
    hovertemplate: "%{text}<br>%{y} µs<extra></extra>",
  };
  const x = { title: "run, oldest first", dtick: Math.ceil(history.length / 12) };
  return { traces: [line], x, y: { title: "µs a call", rangemode: "tozero" }, showlegend: false };
}

function facts(item) {
  const { pipeline, ranks, tuning } = item;
  const losers = Object.entries(tuning?.candidates ?? {}).filter(([name]) => name !== tuning.winner);
  return definitions([
    ["reason", item.reason],
    ["checks", item.checks],
    ["operator", `${item.operator}, ${item.dtype}, ${item.shapes}`],
    ["latency", item.us && duration(item.us)],
    ["predicted", item.predicted],
    ["rare costs", item.mean],
    ["peak memory", item.peak],
    ["on the target", item.memory?.lines.join("\n")],
    ["bound by", item.bound],
    ["baseline", item.baselineUs && `${duration(item.baselineUs)}, in this run's state of the machine`],
    ["bandwidth", item.utilization && `${rounded(gbps(item))} of ${rounded(item.limit)} GB/s`],
    ["compute", item.peakTflops && `${rounded(item.flops / item.us / 1e6)} of ${rounded(item.peakTflops)} TFLOP/s in ${item.computeDtype}`],
    ["figures", item.figures],
    ["change", item.change != null && signed(item.change)],
    ["would fail at", item.detectable && `a drop of ${percent(item.detectable)}`],
    ["overlap", pipeline && `${duration(pipeline.overlapped_seconds * 1e6)}, against ${duration(pipeline.serial_seconds * 1e6)} in series`],
    ["each rank", ranks?.seconds.map((seconds) => duration(seconds * 1e6)).join(", ")],
    ...losers.map(([name, candidate]) => [`candidate ${name}`, candidate.reason]),
    ...(item.notes ?? []).map((note) => ["note", note]),
  ]);
}

// A module's time before and now. The way to the largest gain starts open.
function branch(node, total, wanted) {
  const gain = node.before == null ? null : node.now - node.before;
  const bar = (us, kind) => element("i", { class: kind, style: `width: ${(100 * (us ?? 0)) / total}%` });
  const row = [
    element("span", { class: "name" }, node.name),
    element("span", { class: "number quiet" }, node.before == null ? "" : duration(node.before)),
    element("span", { class: gain > wanted ? "number regressed" : "number" }, duration(node.now)),
    element("span", { class: "bars" }, bar(node.before, "before"), bar(node.now, "now")),
  ];
  if (!node.children.length) return element("div", { class: "leaf" }, ...row);
  const children = node.children.map((child) => branch(child, total, wanted));
  return element("details", { open: gain > wanted }, element("summary", {}, ...row), ...children);
}

function whereFigure({ tree, ranking }) {
  return element(
    "figure",
    { class: "where" },
    element("figcaption", {}, element("h2", {}, "Where the time goes: before, and now")),
    ranking && element("pre", {}, ranking),
    branch(tree, Math.max(tree.now, tree.before), (tree.now - tree.before) / 3),
  );
}

// A figure that shows what has failed comes first.
function caseDetails(item) {
  const memory = item.memory && figure("Memory over the call", () => memoryPlan(item.memory));
  const samples = item.samples && figure("Samples against the baseline", () => samplesPlan(item));
  const failed = item.failed ?? [];
  const showsSamples = !failed.length || failed.some((check) => TIMED_CHECKS.includes(check));
  return element(
    "div",
    { class: "figures" },
    element("dl", { class: "reason" }, ...facts(item)),
    failed.includes("memory") && memory,
    showsSamples && samples,
    item.lanes && figure("Predicted timeline", () => lanesPlan(item.lanes)),
    item.tree && whereFigure(item),
    !failed.includes("memory") && memory,
    item.pipeline && figure("Pipeline timeline", () => timelinePlan(item.pipeline)),
    item.tuning && figure("Tuning race", () => racePlan(item.tuning)),
    item.history && figure("History", () => historyPlan(item)),
    !showsSamples && samples,
  );
}
