// Moving between views, and keeping up with the runs.

const POLL_MS = 500;
const POLLS_FOR_A_STAMP = 3;
const TYPING_MS = 300;
const views = { run: showRun, records: showRecords, rejects: showRejects, traces: showTraces, services: showServices, logs: showLogs };
const panels = { records: [rowsPanel, tablesPanel], rejects: [rejectsPanel], traces: [tracesPanel, identityPanel, tracePanel], services: [comparisonPanel, callsPanel] };
const tabs = $$("[role=tab]");
let hasRuns = false; // whether the list of runs has been fetched yet
let polls = 0;
const typing = new Set(); // the filters whose text is being typed, and is not in the URL yet

// Brings the whole page in line with the URL and the list of runs.
function render() {
  const now = place();
  const view = Object.hasOwn(views, now.view) ? now.view : "run";
  for (const tab of tabs) {
    const isShown = tab.dataset.view === view;
    Object.assign(tab, { ariaSelected: String(isShown), tabIndex: isShown ? 0 : -1 });
    $(`#${tab.dataset.view}`).hidden = !isShown;
    if (!isShown) panels[tab.dataset.view]?.forEach((panel) => panel.forget());
  }
  if ($("#copied").hash !== location.hash) $("#copied").hidden = true;
  const hasFilters = ["traces", "services"].includes(view);
  $("#filters").hidden = !hasFilters;
  if (!hasFilters) [summaryPanel, allServicesPanel].forEach((panel) => panel.forget());
  for (const control of $$(`:is(#${view}, #filters) [data-key]`)) {
    const value = now[control.dataset.key] ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (!typing.has(control) && control.value !== value) control.value = value;
  }
  if (!hasRuns) return;
  const run = shownRun();
  const label = ({ id, name, state }) => [String(id), `${id}. ${name}${state === "done" ? "" : ` (${state})`}`];
  setOptions($("#shown-run"), [...(run ? [] : [["", ""]]), ...runs.toReversed().map(label)], String(run?.id ?? ""));
  $("#run-choice").hidden = runs.length === 0;
  $("#superseded").hidden = !run?.is_superseded || !["records", "traces", "services"].includes(view);
  views[view](run);
}

// Fetches the list of runs. An answer that a later request has overtaken counts only if it has more runs.
async function loadRuns() {
  const turn = ++polls;
  const answer = await ask("/api/runs");
  if (turn === polls) {
    runs = answer;
    hasRuns = true;
  } else if (answer.length > runs.length) {
    runs = answer;
  }
}

async function poll() {
  try {
    if (!choices.fields.length) await loadChoices();
    await loadRuns();
    if (place().view === "run" && polls % POLLS_FOR_A_STAMP === 0) checkInputs();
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

function filterValue(control) {
  if (control.type !== "checkbox") return control.value;
  return control.checked ? "1" : "";
}

tabs.forEach((tab, index) => {
  tab.onclick = () => {
    go({ view: tab.dataset.view });
    if (tab.dataset.view === "logs") poll();
  };
  tab.onkeydown = ({ key }) => {
    const indexAfter = { ArrowLeft: index + tabs.length - 1, ArrowRight: index + 1, Home: 0, End: tabs.length - 1 };
    const target = tabs[indexAfter[key] % tabs.length];
    target?.focus();
    target?.click();
  };
});
for (const control of $$("[data-key]")) {
  const { key } = control.dataset;
  const isTyped = control.tagName === "INPUT" && control.type !== "checkbox";
  const apply = () => {
    const value = filterValue(control);
    typing.delete(control);
    if (control.offsetParent) go({ ...FIRST_PAGE, [key]: value }, isTyped && Boolean(place()[key]));
  };
  control.oninput = () => {
    clearTimeout(control.timer);
    if (isTyped) {
      typing.add(control);
      control.timer = setTimeout(apply, TYPING_MS);
    } else {
      apply();
    }
  };
}
$("#shown-run").oninput = ({ target }) => (location.hash = hashOf({ view: place().view, run: target.value }));
$("#copy-link").onclick = async () => {
  const readingLink = `${location.origin}/?token=${choices.reading_token}${hashAfter({})}`;
  // A browser has a clipboard only for https and for this machine.
  const isCopied = await navigator.clipboard?.writeText(readingLink).then(() => true, () => false);
  const hide = make("button", { className: "link", onclick: () => ($("#copied").hidden = true) }, "Hide");
  $("#copied").replaceChildren(`${isCopied ? "Copied" : "Copy"} this link, which can only read: `, make("code", {}, readingLink), " ", hide);
  Object.assign($("#copied"), { hidden: false, hash: location.hash });
};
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
