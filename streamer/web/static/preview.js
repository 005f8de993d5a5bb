// The preview of the form's input, and what the form says of its output.

let previewTimer, previewRequest;
let inputStamp = ""; // It changes when the start of an input does.
let suggestion = ""; // the output that the page has filled in, and may therefore replace

function loadPreviewSoon() {
  clearTimeout(previewTimer);
  previewRequest?.abort();
  previewTimer = setTimeout(loadPreview, 250);
}

async function stampOf({ input }) {
  if (!input) return "";
  const { stamp = "" } = await ask("/api/stamp", {}, { input }).catch(() => ({}));
  return stamp;
}

// Loads the preview again if an input has changed on the disk.
async function checkInputs() {
  if (choices.can_write && $("#preview").key && (await stampOf(formValues())) !== inputStamp) loadPreviewSoon();
}

// Shows the preview, which is fetched again only if the input or the way of reading it has changed.
async function loadPreview() {
  previewRequest = new AbortController();
  const { signal } = previewRequest;
  const { output, if_exists, ...reading } = formValues();
  inputStamp = await stampOf(reading);
  if (signal.aborted) return;
  const key = reading.job || reading.input ? JSON.stringify([reading, inputStamp]) : "";
  const element = $("#preview");
  if (key !== element.key) {
    element.key = "";
    element.hidden = !key;
    draw(element, key, () => [empty("Looking at the input…")]);
    const preview = key ? await ask("/api/preview", {}, reading, signal).catch((error) => ({ problem: error.message })) : {};
    if (signal.aborted) return;
    element.key = key;
    detected = reading.job || reading.command ? "" : (preview.command ?? "");
    draw(element, preview, () => previewOf(preview));
    if (preview.source || !preview.problem) suggest(preview.suggested_output);
    showFields();
  }
  await loadCommand(signal);
}

// Fills in an output, unless the user has given one or is about to.
function suggest(name) {
  const box = form.elements.output;
  if (!name || box === document.activeElement || !["", suggestion].includes(box.value)) return;
  box.value = suggestion = name;
}

async function loadCommand(signal) {
  const values = formValues();
  const isComplete = values.job || (values.input && values.output);
  const withCommand = detected ? { ...values, command: detected } : values;
  const answer = isComplete ? await ask("/api/command", {}, withCommand, signal).catch(() => ({})) : {};
  if (signal.aborted) return;
  showCommand($("#command"), answer.command ?? "");
  say($("#outlook"), answer.outlook ?? "");
}

function chooseMembers(patterns) {
  setValue(fieldNamed("member"), patterns);
  formChanged();
}

function memberButton([name, size, isRead]) {
  const title = `${counted(size, "byte")}${isRead ? "" : ", skipped"}. Click to read only this member.`;
  const onclick = () => chooseMembers([`/${name.replace(/^\//, "")}`]); // With the slash, no other member can match.
  return make("button", { className: `badge ${isRead ? "running" : "soft"}`, title, onclick }, name);
}

// Makes the elements for a Preview of preview.py.
function previewOf(preview) {
  const { kind, source, is_whole, files = [], members = [], more, columns = [] } = preview;
  const { rows, traces = [], read, rejected = {}, notes = [], problem } = preview;
  const heading = ([name, type]) => make("th", {}, name, make("small", {}, type));
  const reasons = Object.entries(rejected).map(([reason, count]) => `${number(count)} ${reason}`);
  const ofWhich = reasons.length ? `, of which ${reasons.join(", ")}` : "";
  const names = [...members.map(memberButton), ...files.map((name) => badge(fromRoot(name), "soft"))];
  if (valueOf(fieldNamed("member")).length) names.unshift(make("button", { className: "badge", onclick: () => chooseMembers([]) }, "All"));
  const mayDiffer = columns.length > 0 && !is_whole && formValues().infer;
  const mayBeLog = detected === "csv" && columns.some(([name]) => /^trace[ _.-]?id$/i.test(name));
  const readAsLog = () => {
    form.elements.command.value = "traces";
    formChanged();
  };
  return [
    make("div", { className: "bar" }, make("h2", {}, "Preview"), kind && soft(kind)),
    names.length > 0 && make("div", { className: "bar names" }, ...names, more > 0 && soft(`and ${number(more)} more`)),
    problem && make("p", { className: "notice warning" }, ...withOptions(problem)),
    !problem && source && make("p", { className: "soft" }, `${is_whole ? "All" : "The start"} of ${fromRoot(source)}: ${counted(read, "record")}${ofWhich}.`),
    mayBeLog && make("p", {}, "It has trace ids. ", make("button", { className: "link", onclick: readAsLog }, "Read it as a log")),
    notes.length > 0 && make("ul", { className: "soft" }, ...notes.map((note) => make("li", {}, ...withOptions(note)))),
    columns.length > 0 && make("div", { className: "grid" }, table(columns.map(heading), rows.map(valueRow))),
    mayDiffer && make("p", { className: "soft" }, "The run infers its types from all the rows, so a later value may change one."),
    traces.length > 0 && make("div", { className: "grid" }, traceTable(traces, (head) => head.id)),
  ];
}
