// The Services view: the summary, one service's callers and slowest calls, and what has changed.

const MOST_LISTED = 10; // of causes and of changes
const comparisonPanel = new Panel("comparison");
const callsPanel = new Panel("calls");

const section = (title, content) => make("div", {}, make("h2", {}, title), make("div", { className: "scrolls" }, content));
const traceLink = (id) => link({ view: "traces", trace: id }, id);
const timeOrDash = (time) => (time === null ? "-" : duration(time));

function showServices(run) {
  const filters = showFilters(run);
  if (!filters) return;
  const { at } = place();
  summaryPanel.showPager("#services", 0, null);
  const content = (summary) => (summary.traces ? summaryOf(summary) : [empty(whyNoTraces(run))]);
  summaryPanel.show($("#services .grid"), content, [at, summaryPanel.result?.traces === 0 && whyNoTraces(run)]);
  $("#comparison").hidden = !at;
  if (at) comparisonPanel.load(run, { ...filters, at }).show($("#comparison"), comparisonOf);
  const summary = summaryPanel.result;
  const isOneService = Boolean(filters.service && summary?.traces);
  $("#one-service").hidden = !isOneService;
  if (isOneService) callsPanel.load(run, filters).show($("#one-service"), ({ calls }) => oneServiceOf(filters.service, calls, summary));
}

const edgesOf = ({ edges, edges_by_time }) => [...edges, ...edges_by_time.map((edge) => ({ ...edge, isByTime: true }))];

function edgeTable(edges) {
  const edgeRow = ({ caller, service, calls, errors, isByTime }) =>
    row(cell(link({ service: caller }, caller)), make("td", {}, service, " ", isByTime && badge("placed by time", "soft")), cell(number(calls), "number"), errorCell(errors));
  return table(["Caller", "Service", ["Calls"], ["Errors"]], edges.map(edgeRow));
}

function oneServiceOf(service, calls, summary) {
  const callers = edgesOf(summary).filter((edge) => edge.service === service && edge.caller !== service);
  const callRow = (call) =>
    row(cell(duration(call.duration_us), "number"), cell(call.name, call.error ? "wrap error" : "wrap"), cell(call.caller), cell(withZone(call.start), "mono"), cell(traceLink(call.trace), "mono"));
  return [
    section(`Who calls ${service}`, callers.length ? edgeTable(callers) : soft("No call to it from another service was logged.")),
    section(`The slowest calls of ${service}`, table([["Duration"], "Name", "Caller", "Start", "Trace"], calls.map(callRow))),
    make("h2", {}, `The traces that have ${service}`),
  ];
}

function causeTable(causes) {
  const causeRow = ({ count, cause, service, name, first, last, example }) =>
    row(cell(number(count), "number"),
      make("td", { className: "wrap" }, make("div", { className: "error" }, cause === null ? "(other causes)" : cause || "(no message)"), soft(`${service} ${name}`)),
      make("td", { className: "mono" }, withZone(first), make("div", {}, withZone(last))),
      cell(traceLink(example), "mono"));
  return make("div", { className: "causes" },
    table([["Traces"], "Cause", "First and last", "Example"], causes.slice(0, MOST_LISTED).map(causeRow)),
    causes.length > MOST_LISTED && soft(`and ${number(causes.length - MOST_LISTED)} more`));
}

function comparisonOf({ before, after, changes, new_causes, rare_routes }) {
  const totals = ({ traces, failed_traces }) => `${counted(traces, "trace")}, ${number(failed_traces)} failed`;
  const routeCell = ({ service, name }) => make("td", { className: "wrap" }, link({ service }, service), ` ${name ?? "(other names)"}`);
  const changeRow = (change) => {
    const both = (key, spell) => cell(`${spell(change.before[key])} → ${spell(change.after[key])}`, "number");
    return row(
      routeCell(change),
      cell(change.what.join(", ")),
      cell(`${change.added_us > 0 ? "+" : ""}${duration(change.added_us)}`, "number"),
      both("calls", number), both("errors", number), both("p50_us", timeOrDash), both("p95_us", timeOrDash));
  };
  const headings = ["Service and name", "What", ["Own time a trace"], ["Calls"], ["Errors"], ["p50"], ["p95"]];
  return [
    make("p", {}, `Before: ${totals(before)}. After: ${totals(after)}.`),
    section("What changed", changes.length ? table(headings, changes.slice(0, MOST_LISTED).map(changeRow)) : soft("Nothing changed by more than chance would. Few traces show only large changes.")),
    changes.length > MOST_LISTED && soft(`and ${number(changes.length - MOST_LISTED)} more`),
    new_causes.length > 0 && section("New causes of failure", causeTable(new_causes)),
    rare_routes.length > 0 && section("In too few traces for their times to be compared",
      table(["Service and name"], rare_routes.slice(0, MOST_LISTED).map((route) => row(routeCell(route))))),
    rare_routes.length > MOST_LISTED && soft(`and ${number(rare_routes.length - MOST_LISTED)} more`),
  ];
}

function summaryOf(summary) {
  const { traces, failed_traces, calls, services, causes, slowest, failed } = summary;
  const edges = edgesOf(summary);
  const open = (head) => traceLink(head.id);
  return [
    make("p", { id: "totals" }, `${counted(traces, "trace")}, `, link({ view: "traces", errors: "1" }, `${number(failed_traces)} failed`), `, ${counted(calls, "call")}`),
    causes.length > 0 && section("Failures by cause", causeTable(causes)),
    section("Who calls whom", edges.some((edge) => edge.caller !== edge.service) ? mapOf(services, edges) : empty("No call from one service to another was logged.")),
    edges.length > 0 && make("details", {}, make("summary", {}, "As a table, with calls within a service"), edgeTable(edges)),
    section("Services", serviceTable(services)),
    make("div", { className: "split even" }, section("Slowest traces", traceTable(slowest, open)),
      section("Latest failed traces", failed.length ? traceTable(failed, open) : empty("None has failed."))),
  ];
}

const errorCell = (count) => cell(number(count), count ? "number error" : "number soft");

// Makes the cells with the figures of a service, or of one name of its calls.
function figureCells(figures) {
  const times = [figures.p50_us, figures.p95_us, figures.p99_us, figures.self_us];
  const timeCell = (time) => cell(timeOrDash(time), "number");
  return [cell(number(figures.calls), "number"), errorCell(figures.errors), ...times.map(timeCell)];
}

function nameRow(figures) {
  const label = figures.name === null ? "(other names)" : figures.name || "(no name)";
  return row(cell(label, "name"), ...figureCells(figures));
}

// Makes a service's row, with a button that unfolds a row for each name of its calls.
function serviceRow(figures) {
  const names = figures.names.some(({ name }) => name) ? figures.names : [];
  let unfolded = [];
  const onclick = ({ target }) => {
    unfolded.forEach((old) => old.remove());
    unfolded = unfolded.length ? [] : names.map(nameRow);
    element.after(...unfolded);
    target.ariaExpanded = String(unfolded.length > 0);
  };
  const toggle = names.length > 0 && make("button", { className: "link names-of", ariaExpanded: "false", onclick }, counted(names.length, "route"));
  const serviceLink = link({ service: figures.service }, figures.service || "(no service)");
  const element = row(make("td", {}, serviceLink, toggle), ...figureCells(figures));
  return element;
}

function serviceTable(services) {
  return table(["Service", ["Calls"], ["Errors"], ["p50"], ["p95"], ["p99"], ["Own time"]], services.map(serviceRow));
}
