// The Traces view: a list, and the waterfall of one.

const tracesPanel = new Panel("traces", ({ total }) => total === 0);
const identityPanel = new Panel("identity");
const tracePanel = new Panel("trace");

// Makes a table of traces. `idOf` makes what stands for each one's id: a text, a link or a button.
function traceTable(heads, idOf) {
  const traceRow = (head) => {
    const what = make("div", { className: "soft", title: `${head.service} ${head.name}` }, `${head.service} ${head.name}`);
    const cause = head.cause && make("div", { className: "error", title: head.cause }, head.cause);
    const date = head.start.slice(0, 10);
    const timeToMilliseconds = withZone(head.start).slice(11).replace(/(?<=[.,]\d{3})\d+/, "");
    const element = row(
      make("td", { className: "trace" }, make("div", { className: "mono", title: head.id }, idOf(head)), what, cause),
      make("td", { className: "mono start", title: head.start }, date, make("div", {}, timeToMilliseconds)),
      cell(number(head.calls), "number"),
      cell(duration(head.duration_us), "number"));
    element.dataset.id = head.id;
    return element;
  };
  const element = table(["Trace", "Start", ["Calls"], ["Duration"]], heads.map(traceRow));
  element.className = "traces";
  return element;
}

function showTraces(run) {
  const now = place();
  const filters = showFilters(run);
  if (!filters) return;
  const { result } = tracesPanel.load(run, { ...filters, ...only(now, ["order", "after", "before"]) });
  const mayBeId = now.grep && !/\s/.test(now.grep.trim()) && !now.after && !now.before;
  const exact = mayBeId && result ? identityPanel.load(run, { id: now.grep }).result?.head : null;
  const open = (head) => make("button", { name: head.id, className: "link", onclick: () => go({ trace: head.id, step: "" }) }, head.id);
  tracesPanel.showPager("#traces", result?.heads.length ?? 0, [{ before: result?.places[0] }, { after: result?.places[1] }]);
  const listOf = ({ heads }) => {
    const listed = exact ? [exact, ...heads.filter(({ id }) => id !== exact.id)] : heads;
    return [listed.length ? traceTable(listed, open) : empty(whyNoTraces(run))];
  };
  tracesPanel.show($("#traces .grid"), listOf, [exact?.id, result?.total === 0 && whyNoTraces(run)]);
  for (const traceRow of $$("#traces tbody tr")) traceRow.ariaCurrent = String(traceRow.dataset.id === now.trace);
  $("#traces").classList.toggle("has-trace", Boolean(now.trace));
  const element = $("#waterfall");
  if (now.trace) {
    tracePanel.load(run, { id: now.trace, offset: now.step ?? 0, ...only(now, ["unfolded"]) }).show(element, waterfallOf);
  } else {
    tracePanel.forget();
    draw(element, null, () => [empty("Choose a trace to see its calls.")]);
  }
  if (element.trace !== now.trace && now.trace) {
    element.focus({ preventScroll: true });
    // In a narrow window the waterfall takes the list's place.
    if (!$("#trace-list").offsetParent) scrollTo(0, 0);
  } else if (element.trace && !now.trace) {
    ($$("#traces tbody button").find(({ name }) => name === element.trace) ?? $("#order")).focus();
  }
  element.trace = now.trace;
}

// Enter opens the trace whose id was typed.
$("#search").onkeydown = async ({ key, target }) => {
  if (key !== "Enter" || !shownRun()) return;
  const { head } = await ask(`/api/runs/${shownRun().id}/identity`, { id: target.value }).catch(() => ({}));
  if (head) go({ view: "traces", trace: head.id, step: "" });
};
