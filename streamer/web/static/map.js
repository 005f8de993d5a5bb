// The map of who calls whom.

const MOST_ON_MAP = 60;
// In pixels. `across` and `down` are the steps from one node to the next.
const NODE = { width: 176, height: 42, across: 246, down: 62, margin: 6 };
const MOST_LETTERS = 25; // of a name in its node

// Maps each service to those that it calls, without the edges that would close a cycle.
// The busiest edges come first, and so are kept.
function acyclicCallees(names, edges) {
  const callees = new Map(names.map((name) => [name, []]));
  const reaches = (from, to, visited = new Set()) => {
    if (from === to) return true;
    if (visited.has(from)) return false;
    visited.add(from);
    return callees.get(from).some((callee) => reaches(callee, to, visited));
  };
  for (const { caller, service } of edges) {
    if (!reaches(service, caller)) callees.get(caller).push(service);
  }
  return callees;
}

// Arranges services in columns, with callers left of those that they call. An edge that closes a cycle points back.
function columnsOf(names, edges) {
  const callees = acyclicCallees(names, edges);
  const callersOf = (name) => names.filter((caller) => callees.get(caller).includes(name));
  const columnIndexes = new Map();
  const columnIndex = (name) => {
    if (!columnIndexes.has(name)) columnIndexes.set(name, Math.max(-1, ...callersOf(name).map(columnIndex)) + 1);
    return columnIndexes.get(name);
  };
  const columns = [];
  for (const name of names) {
    columns[columnIndex(name)] ??= [];
    columns[columnIndex(name)].push(name);
  }
  // Each column is sorted by where its callers stand, so that few edges cross.
  const height = (name) => {
    const column = columns[columnIndex(name)];
    return (column.indexOf(name) + 0.5) / column.length;
  };
  const callersHeight = (name) => sum(callersOf(name).map(height)) / callersOf(name).length;
  for (const column of columns.slice(1)) column.sort((a, b) => callersHeight(a) - callersHeight(b));
  return columns;
}

// Maps each service to the [x, y] of its node's top left corner. Shorter columns are centred.
function cornersOf(columns, tallest) {
  const corners = new Map();
  columns.forEach((column, across) => {
    const firstRow = Math.floor((tallest - column.length) / 2);
    column.forEach((name, down) => {
      corners.set(name, [NODE.margin + across * NODE.across, NODE.margin + 12 + (down + firstRow) * NODE.down]);
    });
  });
  return corners;
}

// Returns the SVG path from the node at one corner to the node at another. `index` keeps parallel edges apart.
function edgePath([x1, y1], [x2, y2], index) {
  const pointsRight = x2 > x1;
  const fromX = pointsRight ? x1 + NODE.width : x1;
  const toX = pointsRight ? x2 - 3 : x2 + NODE.width + 3;
  const gap = pointsRight ? NODE.across - NODE.width : NODE.width - NODE.across;
  const [fromY, toY] = [y1, y2].map((y) => y + NODE.height / 2 + (pointsRight ? 0 : 10));
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2},${ya} ${(xa + xb) / 2},${yb} ${xb},${yb}`;
  if (Math.abs(x2 - x1) <= NODE.across) return `M${fromX},${fromY} ${bend(fromX, fromY, toX, toY)}`;
  // One that passes other columns runs between their rows.
  const rowBelowLane = y1 > y2 ? y2 + NODE.down : y2;
  const lane = rowBelowLane - (NODE.down - NODE.height) / 2 + ((index % 3) - 1) * 5;
  return `M${fromX},${fromY} ${bend(fromX, fromY, fromX + gap, lane)} H${toX - gap} ${bend(toX - gap, lane, toX, toY)}`;
}

function edgeShape(edge, path, mostCalls) {
  const attributes = {
    d: path,
    class: `edge${edge.errors ? " has-error" : ""}${edge.isByTime ? " by-time" : ""}`,
    "stroke-width": 1 + 3 * Math.sqrt(edge.calls / mostCalls),
    "marker-end": "url(#arrow)",
  };
  const title = `${edge.caller} → ${edge.service}: ${counted(edge.calls, "call")}, ${counted(edge.errors, "error")}${edge.isByTime ? ", placed by time" : ""}`;
  return Object.assign(makeShape("path", attributes, makeShape("title", {}, title)), { edge });
}

// Makes a service's node. `single` is called with its name while it has the pointer or the focus, and with null after.
function nodeShape({ service: name, calls, errors, p95_us }, [x, y], single) {
  const attributes = {
    href: hashAfter({ service: name }),
    class: errors ? "node has-error" : "node",
    transform: `translate(${x},${y})`,
  };
  const node = makeShape("a", attributes,
    makeShape("title", {}, `${name}: ${counted(calls, "call")}, ${counted(errors, "error")}`),
    makeShape("rect", { width: NODE.width, height: NODE.height, rx: 6 }),
    makeShape("text", { x: 8, y: 17 }, name.length > MOST_LETTERS ? `${name.slice(0, MOST_LETTERS - 1)}…` : name),
    makeShape("text", { x: 8, y: 33, class: "detail" }, `${number(calls)} · p95 ${timeOrDash(p95_us)}`));
  const enter = () => single(name);
  const leave = () => single(null);
  return Object.assign(node, { service: name, onmouseenter: enter, onfocus: enter, onmouseleave: leave, onblur: leave });
}

// Dims all but one service, those that it calls or that call it, and the lines between. With null, nothing is dimmed.
function singleOut(name, nodes, lines) {
  const near = new Set([name]);
  for (const line of lines) {
    const ends = [line.edge.caller, line.edge.service];
    const touches = ends.includes(name);
    line.classList.toggle("is-near", touches);
    line.classList.toggle("is-dim", name !== null && !touches);
    if (touches) ends.forEach((end) => near.add(end));
  }
  for (const node of nodes) node.classList.toggle("is-dim", name !== null && !near.has(node.service));
}

// Draws the busiest services and the calls between them.
function mapOf(allServices, allEdges) {
  const busiest = allServices.toSorted((a, b) => b.calls - a.calls).slice(0, MOST_ON_MAP);
  const services = new Map(busiest.map((figures) => [figures.service, figures]));
  const edges = allEdges.filter(({ caller, service }) => caller !== service && services.has(caller) && services.has(service));
  const columns = columnsOf([...services.keys()], edges);
  const tallest = Math.max(...columns.map((column) => column.length));
  const corners = cornersOf(columns, tallest);
  const mostCalls = Math.max(...edges.map((edge) => edge.calls));
  const lines = edges.map((edge, index) => edgeShape(edge, edgePath(corners.get(edge.caller), corners.get(edge.service), index), mostCalls));
  const nodes = [...corners].map(([name, corner]) => nodeShape(services.get(name), corner, (chosen) => singleOut(chosen, nodes, lines)));
  const arrow = makeShape("marker",
    { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 9, markerHeight: 9, refX: 7, refY: 4.5, orient: "auto" },
    makeShape("path", { d: "M0,0 L9,4.5 L0,9 z" }));
  const width = 2 * NODE.margin + (columns.length - 1) * NODE.across + NODE.width;
  const height = NODE.margin + 12 + tallest * NODE.down;
  return make("div", {},
    makeShape("svg", { id: "map", role: "group", "aria-label": "Who calls whom", width, height }, arrow, ...nodes, ...lines),
    make("p", { className: "soft" }, "Point at a service to single out its lines, and click it for its callers and slowest calls.",
      edges.some((edge) => edge.isByTime) && " A dashed line was not logged, and was placed by time."),
    allServices.length > services.size && make("p", { className: "soft" }, `The ${MOST_ON_MAP} busiest of ${counted(allServices.length, "service")}.`));
}
