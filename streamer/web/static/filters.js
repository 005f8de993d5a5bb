// What the Traces and Services views share: the filters of `streamer find`, and a chart on which to choose a window of time.

const CHART = { width: 1000, height: 64 };
const summaryPanel = new Panel("summary", ({ traces }) => traces === 0);
const allServicesPanel = new Panel("summary", ({ traces }) => traces === 0);

// Returns the place's filters for the server, or null until it is known which service a part of a name stands for.
function chosenFilters(run) {
  const filters = only(place(), TRACE_FILTERS);
  if (!filters.service && document.activeElement !== $("#service")) return filters;
  const { answer, error, result } = allServicesPanel.load(run, {});
  const names = result?.services.map(({ service }) => service) ?? [];
  draw($("#service-names"), names, () => names.map((value) => make("option", { value })));
  if (!filters.service || names.includes(filters.service)) return filters;
  if (!answer && !error) return null;
  const alike = servicesWith(filters.service);
  return alike.length === 1 ? { ...filters, service: alike[0] } : filters;
}

function servicesWith(part) {
  const names = allServicesPanel.result?.services.map(({ service }) => service) ?? [];
  return names.filter((name) => name.toLowerCase().includes(part.trim().toLowerCase()));
}

// Draws the filters' card, and returns the filters as `chosenFilters` does.
function showFilters(run) {
  const filters = chosenFilters(run);
  if (!filters) return null;
  const given = place().service ?? "";
  const alike = given ? servicesWith(given) : [];
  const offered = alike.includes(given) ? [] : alike.slice(0, 20);
  draw($("#alike"), [offered, location.hash], () =>
    offered.length ? [soft(offered.length > 1 ? "Which service?" : "Service:"), ...offered.map((service) => link({ ...FIRST_PAGE, service }, service))] : []);
  $("#clear-filters").hidden = Object.keys(filters).length === 0;
  const { result } = summaryPanel.load(run, filters);
  draw($("#periods"), result?.periods ?? null, () => (result?.periods.length ? chartOf(result) : []));
  return filters;
}

// Draws a bar of traces and of failed ones for each period, and a line for their p95.
function chartOf({ periods, period_us }) {
  const width = CHART.width / periods.length;
  const mostTraces = Math.max(...periods.map((period) => period.traces));
  const longest = Math.max(...periods.map((period) => period.p95_us ?? 0));
  const bar = (index, count, className) => {
    const height = count && Math.max(1.5, (CHART.height * count) / mostTraces);
    return makeShape("rect", { class: className, x: index * width, width: 0.92 * width, y: CHART.height - height, height });
  };
  const bars = periods.map(({ start, traces, failed_traces, p95_us }, index) =>
    makeShape("g", {},
      makeShape("title", {}, `${start}: ${counted(traces, "trace")}, ${number(failed_traces)} failed, p95 ${duration(p95_us ?? 0)}`),
      bar(index, traces, "all"), bar(index, failed_traces, "failed")));
  // The line breaks off where a period has no traces.
  const strokes = periods.map(({ p95_us }, index) => {
    if (p95_us === null) return "";
    const point = `${(index + 0.5) * width},${CHART.height * (1 - (0.95 * p95_us) / (longest || 1))}`;
    return (periods[index - 1]?.p95_us ?? null) === null ? `M${point} h0` : `L${point}`;
  });
  const dragged = makeShape("rect", { class: "window", y: 0, height: CHART.height, width: 0 });
  const attributes = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, preserveAspectRatio: "none", role: "img", "aria-label": "Traces over time" };
  const chart = makeShape("svg", attributes, ...bars, makeShape("path", { d: strokes.join(" ") }), dragged);
  const timeAt = (index) => new Date(Date.parse(periods[0].start) + (index * period_us) / 1000).toISOString().replace(".000", "");
  onDrag(chart, periods.length, (first, last, isDone) => {
    dragged.setAttribute("x", first * width);
    dragged.setAttribute("width", isDone ? 0 : (last + 1 - first) * width);
    if (isDone) go({ ...FIRST_PAGE, since: timeAt(first), until: timeAt(last + 1) });
  });
  const legend = `Bars: up to ${counted(mostTraces, "trace")} in ${duration(period_us)}, failed in red. Line: p95, up to ${duration(longest)}. Drag to choose a window.`;
  return [chart, make("div", { className: "axis" }, soft(timeAt(0)), soft(legend), soft(timeAt(periods.length)))];
}

// Calls `report(first, last, isDone)` with the columns that the pointer is dragged over, of `count` equal ones.
function onDrag(element, count, report) {
  let anchor = null;
  const columnAt = ({ clientX }) => {
    const { left, width } = element.getBoundingClientRect();
    return Math.max(0, Math.min(count - 1, Math.floor((count * (clientX - left)) / width)));
  };
  const reportUpTo = (event, isDone) => {
    if (anchor !== null) report(Math.min(anchor, columnAt(event)), Math.max(anchor, columnAt(event)), isDone);
  };
  element.onpointerdown = (event) => {
    anchor = columnAt(event);
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => reportUpTo(event, false);
  element.onpointerup = (event) => {
    reportUpTo(event, true);
    anchor = null;
  };
}

// Says why a list or a summary has no traces.
function whyNoTraces(run) {
  if (TRACE_FILTERS.some((key) => place()[key])) return "No trace matches.";
  if (run?.open_traces) return `No traces yet. ${number(run.open_traces)} ${run.open_traces === 1 ? "is" : "are"} open, waiting for more lines.`;
  return run?.traces && run.follows ? "No traces yet. They appear when their segment is finished." : "No traces yet.";
}

$("#service").onfocus = () => render();
$("#clear-filters").onclick = () => go({ ...FIRST_PAGE, ...Object.fromEntries(TRACE_FILTERS.map((key) => [key, ""])) });
