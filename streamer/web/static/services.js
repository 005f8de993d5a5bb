// The Services view: the summary, and a map of who calls whom.

const MOST_ON_MAP = 60;
const NODE = { width: 150, height: 42, across: 215, down: 62, margin: 14 };
const summaryPanel = new Panel("summary", ({ traces }) => traces === 0);

function showServices(run) {
  summaryPanel.load(run, {}).showPager("#services", 0, null);
  summaryPanel.show($("#services .grid"), (summary) => (summary.traces ? summaryOf(summary) : [empty("No traces yet.")]));
}

function summaryOf({ traces, failed_traces, calls, services, edges, slowest, failed }) {
  const section = (title, content) => make("div", {}, make("h2", {}, title), make("div", { className: "scrolls" }, content));
  const open = (head) => link({ view: "traces", trace: head.id }, head.id);
  const edgeRow = (edge) => row(cell(edge.caller), cell(edge.service), cell(number(edge.calls), "number"), errorCell(edge.errors));
  return [
    make("p", { id: "totals" }, `${counted(traces, "trace")}, `, link({ view: "traces", errors: "1" }, `${number(failed_traces)} failed`), `, ${counted(calls, "call")}`),
    section("Who calls whom", edges.some((own) => own.caller !== own.service) ? mapOf(services, edges) : empty("No call from one service to another was logged.")),
    edges.length > 0 && make("details", {}, make("summary", {}, "As a table, with calls within a service"), table(["Caller", "Service", ["Calls"], ["Errors"]], edges.map(edgeRow))),
    section("Services", serviceTable(services)),
    make("div", { className: "split even" }, section("Slowest traces", traceTable(slowest, open)),
      section("Latest failed traces", failed.length ? traceTable(failed, open) : empty("None has failed."))),
  ];
}

const errorCell = (count) => cell(number(count), count ? "number error" : "number soft");

function serviceTable(services) {
  const figures = (own) => [cell(number(own.calls), "number"), errorCell(own.errors), ...[own.p50_us, own.p95_us, own.p99_us, own.self_us].map((time) => cell(time === null ? "-" : duration(time), "number"))];
  const serviceRow = (own) => {
    const names = own.names.some(({ name }) => name) ? own.names : [];
    let shown = [];
    const onclick = ({ target }) => {
      shown.forEach((old) => old.remove());
      shown = shown.length ? [] : names.map((each) => row(cell(each.name === null ? "(other names)" : each.name || "(no name)", "name"), ...figures(each)));
      element.after(...shown);
      target.ariaExpanded = String(shown.length > 0);
    };
    const toggle = names.length > 0 && make("button", { className: "link names-of", ariaExpanded: "false", onclick }, counted(names.length, "name"));
    const element = row(make("td", {}, link({ view: "traces", service: own.service }, own.service || "(no service)"), toggle), ...figures(own));
    return element;
  };
  return table(["Service", ["Calls"], ["Errors"], ["p50"], ["p95"], ["p99"], ["Own time"]], services.map(serviceRow));
}

// Callers stand left of those that they call. The busiest edges choose first, and one that would close a cycle points back.
function columnsOf(names, edges) {
  const below = new Map(names.map((name) => [name, []]));
  const reaches = (from, to, seen = new Set()) => from === to || (!seen.has(from) && seen.add(from) && below.get(from).some((own) => reaches(own, to, seen)));
  for (const { caller, service } of edges) if (!reaches(service, caller)) below.get(caller).push(service);
  const ranks = new Map();
  const callers = (name) => names.filter((own) => below.get(own).includes(name));
  const rank = (name) => ranks.get(name) ?? ranks.set(name, Math.max(-1, ...callers(name).map(rank)) + 1).get(name);
  const columns = [];
  for (const name of names) (columns[rank(name)] ??= []).push(name);
  const height = (name) => (columns[rank(name)].indexOf(name) + 0.5) / columns[rank(name)].length;
  const pull = (name) => sum(callers(name).map(height)) / callers(name).length;
  columns.slice(1).forEach((column) => column.sort((a, b) => pull(a) - pull(b)));
  return columns;
}

function mapOf(all, allEdges) {
  const services = new Map(all.toSorted((a, b) => b.calls - a.calls).slice(0, MOST_ON_MAP).map((own) => [own.service, own]));
  const edges = allEdges.filter(({ caller, service }) => caller !== service && services.has(caller) && services.has(service));
  const columns = columnsOf([...services.keys()], edges);
  const tallest = Math.max(...columns.map((column) => column.length));
  const corners = new Map(columns.flatMap((column, across) =>
    column.map((name, down) => [name, [NODE.margin + across * NODE.across, NODE.margin + 20 + (down + Math.floor((tallest - column.length) / 2)) * NODE.down]])));
  const most = Math.max(...edges.map((edge) => edge.calls));
  const lines = edges.map((edge, at) => {
    const [[x1, y1], [x2, y2]] = [corners.get(edge.caller), corners.get(edge.service)];
    const [from, to, gap] = x2 > x1 ? [x1 + NODE.width, x2 - 3, NODE.across - NODE.width] : [x1, x2 + NODE.width + 3, NODE.width - NODE.across];
    const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2},${ya} ${(xa + xb) / 2},${yb} ${xb},${yb}`;
    const [start, end] = [y1, y2].map((y) => y + NODE.height / 2 + (x2 > x1 ? 0 : 10));
    // One that passes other columns runs between their rows.
    const lane = (y1 > y2 ? y2 + NODE.down : y2) - (NODE.down - NODE.height) / 2 + ((at % 3) - 1) * 5;
    const way = Math.abs(x2 - x1) > NODE.across ? `${bend(from, start, from + gap, lane)} H${to - gap} ${bend(to - gap, lane, to, end)}` : bend(from, start, to, end);
    const d = `M${from},${start} ${way}`;
    const look = { d, class: `edge${edge.errors ? " has-error" : ""}`, "stroke-width": 1 + 3 * Math.sqrt(edge.calls / most), "marker-end": "url(#arrow)" };
    return Object.assign(makeShape("path", look, makeShape("title", {}, `${edge.caller} → ${edge.service}: ${counted(edge.calls, "call")}, ${counted(edge.errors, "error")}`)), { edge });
  });
  const nodes = [...corners].map(([name, [x, y]]) => {
    const { calls, errors, p95_us } = services.get(name);
    const node = makeShape("a", { href: hashAfter({ view: "traces", service: name }), class: `node${errors ? " has-error" : ""}`, transform: `translate(${x},${y})` },
      makeShape("title", {}, `${name}: ${counted(calls, "call")}, ${counted(errors, "error")}`),
      makeShape("rect", { width: NODE.width, height: NODE.height, rx: 6 }),
      makeShape("text", { x: 8, y: 17 }, name.length > 20 ? `${name.slice(0, 19)}…` : name),
      makeShape("text", { x: 8, y: 33, class: "detail" }, `${number(calls)} · p95 ${duration(p95_us)}`));
    const light = (isOn) => () => lines.forEach((line) => line.classList.toggle("is-dim", isOn && ![line.edge.caller, line.edge.service].includes(name)));
    return Object.assign(node, { onmouseenter: light(true), onfocus: light(true), onmouseleave: light(false), onblur: light(false) });
  });
  const arrow = makeShape("marker", { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 9, markerHeight: 9, refX: 7, refY: 4.5, orient: "auto" }, makeShape("path", { d: "M0,0 L9,4.5 L0,9 z" }));
  const size = { width: 2 * NODE.margin + (columns.length - 1) * NODE.across + NODE.width, height: NODE.margin + 20 + tallest * NODE.down };
  return make("div", {}, makeShape("svg", { id: "map", role: "group", "aria-label": "Who calls whom", ...size }, arrow, ...nodes, ...lines),
    all.length > services.size && make("p", { className: "soft" }, `The ${MOST_ON_MAP} busiest of ${counted(all.length, "service")}.`));
}
