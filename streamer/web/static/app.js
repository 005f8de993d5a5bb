"use strict";
// Data reaches the page only as text nodes, through `make` and `textContent`.

const POLL_MS = 500;
const PAGE_ROWS = 50;
const SEVERITY = { debug: 0, info: 1, warning: 2, error: 3 };
const token = new URLSearchParams(location.search).get("token");
const $ = (selector) => document.querySelector(selector);
const form = $("#form");
const tabs = [...document.querySelectorAll("[role=tab]")];
const page = { view: "run", run: null, offset: 0, trace: null, sortBy: "time", ascending: false };

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const address = (path, query) => `${path}?${new URLSearchParams({ ...query, token })}`;
const number = (value) => value.toLocaleString("en");
const duration = (ms) => (Math.abs(ms) < 1000 ? `${+ms.toFixed(3)} ms` : `${(ms / 1000).toFixed(2)} s`);
const empty = (text) => make("p", { className: "empty" }, text);

class Refusal extends Error {}

async function ask(path, query = {}, body = undefined) {
  const response = await fetch(address(path, query), body && { method: "POST", body: JSON.stringify(body) });
  if (response.status === 401) throw new Error("This link has expired. Open the URL that streamer printed.");
  const answer = await response.json();
  if (answer.error) throw new Refusal(answer.error);
  return answer;
}

function say(element, text) {
  element.textContent = text;
  element.hidden = !text;
}

// Redraws only when the data has changed, and keeps the keyboard's place.
function draw(element, data, children) {
  const drawn = JSON.stringify(data);
  if (element.drawn === drawn) return;
  const focused = element.contains(document.activeElement) && document.activeElement.name;
  element.drawn = drawn;
  element.replaceChildren(...children());
  if (focused) [...element.querySelectorAll("button")].find((button) => button.name === focused)?.focus();
}

// Lines break between words, and not inside an option's name.
function showCommand(element, command) {
  element.hidden = !command;
  draw(element, command, () => command.split(" ").flatMap((word, at) => [at ? " " : "", make("span", {}, word)]));
}

function setOptions(select, options, chosen = select.value) {
  draw(select, options, () => options.map(([value, label]) => make("option", { value }, label)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

function table(headings, rows) {
  const heads = headings.map((heading) => (heading.tagName ? heading : make("th", {}, heading)));
  return make("table", {}, make("thead", {}, make("tr", {}, ...heads)), make("tbody", {}, ...rows));
}

const cell = (content, className = "") => make("td", { className }, content);

function drawPager(section, kept, total) {
  const turn = (name, step, disabled) =>
    make("button", { name, disabled, onclick: () => update({ offset: page.offset + step }) }, name);
  const last = Math.min(kept, page.offset + PAGE_ROWS);
  const sample = total > kept ? ` kept here, out of ${number(total)}` : "";
  draw($(`${section} .pager`), [kept, total, page.offset], () =>
    kept === 0 ? [] : [
      make("span", { className: "soft" }, `${number(page.offset + 1)}–${number(last)} of ${number(kept)}${sample}`),
      turn("Previous", -PAGE_ROWS, page.offset === 0),
      turn("Next", PAGE_ROWS, last === kept),
    ]);
}

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

function showRun(run) {
  $("#no-run").hidden = Boolean(run);
  $("#progress").hidden = !run;
  if (!run) return;
  const isRunning = run.state === "running";
  const state = !isRunning ? run.state : run.follows ? "following" : run.phase;
  $("#run-name").textContent = run.name;
  Object.assign($("#state"), { className: `badge ${run.state}` });
  draw($("#state"), state, () => [state]);
  $("#cancel").hidden = !run.can_cancel;
  $("#share").hidden = run.follows;
  $("#share").value = run.state === "done" ? 1 : (run.share ?? 0);
  say($("#run-message"), run.message);
  $("#run-message").className = `notice ${run.state}`;
  $("#read-label").textContent = `${run.unit} read`;
  $("#written-label").textContent = `${run.unit} written`;
  $("#read").textContent = number(run.read);
  $("#written").textContent = number(run.written);
  $("#rejected").textContent = number(sum(run.rejected));
  $("#seconds").textContent = `${run.seconds.toFixed(run.seconds < 1 ? 2 : run.seconds < 100 ? 1 : 0)} s`;
  draw($("#reasons"), run.rejected, () =>
    Object.entries(run.rejected).map(([reason, count]) => {
      const onclick = () => update({ view: "rejects", offset: 0, reason });
      return make("button", { name: reason, className: "badge warning", onclick }, `${number(count)} ${reason}`);
    }));
  const rates = [0, ...run.rates];
  const peak = Math.max(...rates);
  const points = rates.map((rate, at) => `${(100 * at) / Math.max(1, rates.length - 1)},${100 - (96 * rate) / (peak || 1)}`);
  $("#chart polyline").setAttribute("points", points.join(" "));
  $("#chart polygon").setAttribute("points", `0,100 ${points.join(" ")} 100,100`);
  $("#peak").textContent = `${isRunning ? `${number(rates.at(-1))} now, ` : ""}${number(peak)} at the peak`;
  $("#buffer").hidden = run.buffer_size === null;
  $("#buffered").textContent = `${number(run.buffered)} of ${number(run.buffer_size ?? 0)} ids`;
  Object.assign($("#fill"), { max: run.buffer_size ?? 1, value: run.buffered });
  showCommand($("#run-command"), run.command);
}

async function showRecords(run) {
  const query = { table: $("#table").value, offset: page.offset };
  const found = run ? await ask(`/api/runs/${run.id}/rows`, query) : { tables: [], rows: [], kept: 0 };
  setOptions($("#table"), found.tables.map((name) => [name, name]));
  $("#table").parentNode.hidden = found.tables.length === 0;
  drawPager("#records", found.kept, found.tables.length === 1 ? run.written : 0);
  const row = (values) => make("tr", {}, ...values.map((value) => (value === null ? cell("null", "soft") : cell(value))));
  draw($("#records .grid"), found, () => [
    found.rows.length ? table(found.names, found.rows.map(row)) : empty("No rows. Those of a CSV job appear here as it runs."),
  ]);
}

async function showRejects(run) {
  const { unrelated, ...counts } = run?.rejected ?? {};
  const reasons = Object.entries(counts).map(([reason, count]) => [reason, `${reason} (${number(count)})`]);
  setOptions($("#reason"), [["", "All"], ...reasons], page.reason);
  page.reason = undefined;
  const reason = $("#reason").value;
  const found = run ? await ask(`/api/runs/${run.id}/rejects`, { reason, offset: page.offset }) : { rejects: [], kept: 0 };
  $("#download").hidden = !found.can_download;
  $("#download").href = run ? address(`/api/runs/${run.id}/rejects.jsonl`, { reason }) : "";
  drawPager("#rejects", found.kept, counts[reason] ?? sum(counts));
  const row = (reject) =>
    make("tr", {}, cell(reject.source), cell(number(reject.line)), cell(reject.column ?? ""),
      cell(make("span", { className: "badge warning" }, reject.reason)), cell(reject.message, "wrap"), cell(reject.text, "wrap mono"));
  const headings = ["File", "Line", "Column", "Reason", "Why", "Text"];
  draw($("#rejects .grid"), found, () => [found.rejects.length ? table(headings, found.rejects.map(row)) : empty("No rejects.")]);
}

async function showTraces(run) {
  const search = $("#search").value;
  const traces = run ? await ask(`/api/runs/${run.id}/traces`, { order: $("#order").value, search }) : [];
  const row = ({ serial, id, services, start, spans, milliseconds }) =>
    make("tr", { ariaCurrent: String(serial === page.trace) },
      cell(make("button", { name: serial, className: "link", onclick: () => showWaterfall(run, serial) }, id)),
      cell(services[0]), cell(start, "mono"), cell(number(spans)), cell(duration(milliseconds)));
  const nothing = search ? "No recent or slow trace matches." : "No traces. They appear here once they are written.";
  draw($("#traces .grid"), [traces, page.trace, nothing], () => [
    traces.length ? table(["Trace", "Service", "Start", "Spans", "Duration"], traces.map(row)) : empty(nothing),
  ]);
  if (page.trace === null) $("#waterfall").replaceChildren(empty("Choose a trace to see its calls."));
}

async function showWaterfall(run, serial) {
  update({ trace: serial });
  const { id, calls, error } = await ask(`/api/runs/${run.id}/traces/${serial}`).catch((error) => ({ error, calls: [] }));
  const first = Math.min(...calls.flatMap((call) => [call.start, call.end]));
  const whole = Math.max(...calls.flatMap((call) => [call.start, call.end])) - first || 1;
  const rows = calls.map((call) => {
    const details = make("span", { className: "soft" }, ` ${call.span} ${call.note}`);
    const label = make("span", { title: `${call.service} ${call.span} ${call.note}` }, call.service, details);
    const bar = make("i", {});
    label.style.paddingLeft = `${Math.min(call.depth, 10) * 12}px`;
    bar.style.marginLeft = `${(100 * (Math.min(call.start, call.end) - first)) / whole}%`;
    bar.style.width = `${(100 * Math.abs(call.end - call.start)) / whole}%`;
    return make("div", { className: "call" }, label, make("span", {}, bar), make("span", {}, duration(call.end - call.start)));
  });
  const instead = empty(error?.message ?? "This trace is too large to draw here.");
  $("#waterfall").replaceChildren(make("h2", {}, id ?? ""), ...(rows.length ? rows : [instead]));
}

async function showLogs() {
  const all = await ask("/api/logs");
  setOptions($("#source"), [["", "All"], ...[...new Set(all.map((entry) => entry.source))].sort().map((name) => [name, name])]);
  const since = $("#since").value ? Date.now() / 1000 - $("#since").value : 0;
  const rank = (entry) => (page.sortBy === "level" ? SEVERITY[entry.level] : entry[page.sortBy]);
  const entries = all
    .filter((entry) => entry.time >= since && SEVERITY[entry.level] >= $("#severity").value)
    .filter((entry) => ["", entry.source].includes($("#source").value))
    .sort((a, b) => ((rank(a) > rank(b)) - (rank(a) < rank(b))) * (page.ascending ? 1 : -1));
  const heading = ([name, label]) => {
    const isSorted = name === page.sortBy;
    const onclick = () => update({ sortBy: name, ascending: isSorted && !page.ascending });
    const button = make("button", { name, className: "link", onclick }, label, !isSorted ? "" : page.ascending ? " ↑" : " ↓");
    return make("th", { ariaSort: !isSorted ? "none" : page.ascending ? "ascending" : "descending" }, button);
  };
  const row = ({ time, level, source, message }) =>
    make("tr", {}, cell(new Date(time * 1000).toLocaleString("sv"), "mono"), cell(level, level), cell(source), cell(message, "wrap"));
  const headings = [["time", "Time"], ["level", "Severity"], ["source", "Source"]];
  draw($("#logs .grid"), [entries, page.sortBy, page.ascending], () => [
    entries.length ? table([...headings.map(heading), "Message"], entries.map(row)) : empty("No messages."),
  ]);
}

const views = { run: showRun, records: showRecords, rejects: showRejects, traces: showTraces, logs: showLogs };
let refreshing = Promise.resolve();

// One at a time, so that an old answer never overwrites a newer one.
function update(changes = {}) {
  Object.assign(page, changes);
  for (const tab of tabs) {
    const isShown = tab.dataset.view === page.view;
    Object.assign(tab, { ariaSelected: String(isShown), tabIndex: isShown ? 0 : -1 });
    $(`#${tab.dataset.view}`).hidden = !isShown;
  }
  return (refreshing = refreshing.then(refresh));
}

async function refresh() {
  try {
    const runs = await ask("/api/runs");
    const run = runs.find(({ id }) => id === page.run) ?? runs.at(-1);
    setOptions($("#shown-run"), runs.map(({ id, name }) => [String(id), `${id}. ${name}`]), String(run?.id));
    $("#run-choice").hidden = !run;
    await views[page.view](run);
    say($("#offline"), "");
  } catch (error) {
    say($("#offline"), error instanceof TypeError ? "streamer does not answer. Is it still running?" : error.message);
  }
}

const formValues = () => Object.fromEntries(new FormData(form));

async function previewCommand() {
  $("#files").hidden = $("#files").disabled = Boolean(form.job.value);
  $("#schema-choice").hidden = form.elements.command.value !== "csv";
  const values = formValues();
  const isComplete = values.job || (values.input && values.output);
  const answer = isComplete ? await ask("/api/command", {}, values).catch(() => ({})) : {};
  if (JSON.stringify(values) === JSON.stringify(formValues())) showCommand($("#command"), answer.command ?? "");
}

async function start(confirmed) {
  say($("#form-error"), "");
  try {
    const answer = await ask("/api/runs", {}, { ...formValues(), confirmed });
    if (!answer.confirm) return update({ run: answer.id, offset: 0, trace: null });
    $("#confirm-path").textContent = answer.confirm;
    Object.assign($("#confirm"), { returnValue: "no" }).showModal();
  } catch (error) {
    say($("#form-error"), error.message);
  }
}

async function loadChoices() {
  const { jobs, files } = await ask("/api/choices");
  setOptions(form.job, [["", "Choose files…"], ...jobs.map((name) => [name, name])]);
  $("#job-choice").hidden = jobs.length === 0;
  draw($("#paths"), files, () => files.map((value) => make("option", { value })));
}

tabs.forEach((tab, at) => {
  tab.onclick = () => update({ view: tab.dataset.view, offset: 0 });
  tab.onkeydown = ({ key }) => {
    const target = tabs[{ ArrowLeft: at + tabs.length - 1, ArrowRight: at + 1, Home: 0, End: tabs.length - 1 }[key] % tabs.length];
    target?.focus();
    target?.click();
  };
});
for (const id of ["table", "reason", "order", "search", "since", "severity", "source"]) {
  $(`#${id}`).oninput = () => update({ offset: 0 });
}
$("#shown-run").oninput = ({ target }) => update({ run: Number(target.value), offset: 0, trace: null });
$("#cancel").onclick = () => ask(`/api/runs/${$("#shown-run").value}/cancel`, {}, {}).then(() => update(), () => update());
$("#confirm").onclose = ({ target }) => target.returnValue === "yes" && start(true);
form.oninput = previewCommand;
for (const event of ["input", "click"]) addEventListener(event, () => say($("#form-error"), ""), { capture: true });
form.onsubmit = (event) => {
  event.preventDefault();
  start(false);
};
window.onfocus = () => loadChoices().catch(() => update());

(async () => {
  window.onfocus();
  previewCommand();
  for (;;) {
    if (!document.hidden) await update();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
})();
