// Moving between views, and keeping up with the runs.

const POLL_MS = 500;
const TYPING_MS = 300;
const views = { run: showRun, records: showRecords, rejects: showRejects, traces: showTraces, services: showServices, logs: showLogs };
const panels = { records: [rowsPanel, tablesPanel], rejects: [rejectsPanel], traces: [tracesPanel, tracePanel], services: [summaryPanel] };
const tabs = $$("[role=tab]");
let hasRuns = false;
let polls = 0;
let typing = null;

function render() {
  const now = place();
  const view = Object.hasOwn(views, now.view) ? now.view : "run";
  for (const tab of tabs) {
    const isShown = tab.dataset.view === view;
    Object.assign(tab, { ariaSelected: String(isShown), tabIndex: isShown ? 0 : -1 });
    $(`#${tab.dataset.view}`).hidden = !isShown;
    if (!isShown) panels[tab.dataset.view]?.forEach((panel) => panel.forget());
  }
  for (const control of $$(`#${view} [data-key]`)) {
    const value = now[control.dataset.key] ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control !== typing && control.value !== value) control.value = value;
  }
  if (!hasRuns) return;
  const run = shownRun();
  const label = ({ id, name, state }) => [String(id), `${id}. ${name}${state === "done" ? "" : ` (${state})`}`];
  setOptions($("#shown-run"), [...(run ? [] : [["", ""]]), ...runs.toReversed().map(label)], String(run?.id ?? ""));
  $("#run-choice").hidden = runs.length === 0;
  $("#superseded").hidden = !run?.is_superseded || !["records", "traces", "services"].includes(view);
  views[view](run);
}

async function loadRuns() {
  const turn = ++polls;
  const answer = await ask("/api/runs");
  if (turn === polls) [runs, hasRuns] = [answer, true];
  else if (answer.length > runs.length) runs = answer;
}

async function poll() {
  try {
    if (!choices.fields.length) await loadChoices();
    await loadRuns();
    if (place().view === "logs") messages = await ask("/api/logs");
    say($("#offline"), "");
  } catch (error) {
    say($("#offline"), error.message);
  }
  render();
}

// An output is shown by its traces if it has any, and otherwise by its rows.
async function showOpened(run) {
  const before = location.hash;
  const { has_traces } = await ask(`/api/runs/${run}/contents`).catch(() => ({}));
  if (location.hash === before) go({ view: has_traces ? "traces" : "records", run }, !before);
}

tabs.forEach((tab, at) => {
  tab.onclick = () => (go({ view: tab.dataset.view }), tab.dataset.view === "logs" && poll());
  tab.onkeydown = ({ key }) => {
    const target = tabs[{ ArrowLeft: at + tabs.length - 1, ArrowRight: at + 1, Home: 0, End: tabs.length - 1 }[key] % tabs.length];
    target?.focus();
    target?.click();
  };
});
for (const control of $$("[data-key]")) {
  const { key } = control.dataset;
  const isTyped = control.tagName === "INPUT" && control.type !== "checkbox";
  const apply = () => {
    const value = control.type === "checkbox" ? (control.checked ? "1" : "") : control.value;
    if (typing === control) typing = null;
    if (control.offsetParent) go({ ...FIRST_PAGE, [key]: value }, isTyped && Boolean(place()[key]));
  };
  control.oninput = () => {
    clearTimeout(control.timer);
    if (isTyped) [typing, control.timer] = [control, setTimeout(apply, TYPING_MS)];
    else apply();
  };
}
$("#shown-run").oninput = ({ target }) => (location.hash = hashOf({ view: place().view, run: target.value }));
window.onhashchange = render;
window.onfocus = () => loadChoices().catch(poll);

(async () => {
  render();
  await poll();
  if (!location.hash && shownRun()?.state === "opened") showOpened(shownRun().id);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden) await poll();
  }
})();
