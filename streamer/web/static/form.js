// The form, which is made from the job's definition.

const form = $("#form");
const MAIN_FIELDS = { input: "Input", schema: "Schema", infer: "Infer the types", output: "Output", if_exists: "If the output has records" };
const EXAMPLES = { input: "app.log, people.csv or logs/", schema: "None", output: "out.db, out.jsonl or out/" };
let choices = { jobs: [], fields: [] };
const NEW_JOB = { infer: true }; // what the form starts with
const REPEAT_MS = 1500; // Enter starts no second run within this time.
let detected = ""; // the command that the preview has found, if none was chosen
let startedInputs = null; // the inputs of the last run, while the form still has the options that they were read with
let lastEnter = -Infinity;

const configuredJob = () => choices.jobs.find(({ name }) => name === form.elements.job.value);
const commandNow = () => configuredJob()?.command || form.elements.command.value || detected;
const fieldNamed = (name) => choices.fields.find((field) => field.name === name);
const controlsOf = (name) => [...form.querySelectorAll(`[name="${name}"]`)];

function textBox(field, value = "") {
  const box = make("input", {
    name: field.name,
    value,
    placeholder: EXAMPLES[field.name] ?? field.hint,
    autocomplete: "off",
    ariaLabel: MAIN_FIELDS[field.name] ?? field.option,
  });
  if (field.is_path) box.setAttribute("list", "paths");
  return box;
}

function selectBox(field) {
  const options = field.choices.map((value) => make("option", { value }, value));
  return make("select", { name: field.name }, make("option", { value: "" }, "Default"), ...options);
}

function makeField(field) {
  const mainTitle = MAIN_FIELDS[field.name];
  const title = mainTitle ?? make("code", {}, field.option);
  const help = mainTitle ? "" : make("small", {}, field.help);
  const tooltip = mainTitle ? `${field.option}: ${field.help}` : "";
  const element = make("div", { id: `field-${field.name}`, className: "field", title: tooltip });
  if (field.control === "flag") {
    element.append(make("label", { className: "inline" }, make("input", { name: field.name, type: "checkbox" }), title));
  } else {
    element.append(make("label", {}, title, field.choices ? selectBox(field) : textBox(field)));
  }
  if (field.control === "list") {
    const onclick = () => element.firstChild.appendChild(textBox(field)).focus();
    element.append(make("button", { type: "button", className: "link add", ariaLabel: `Add another ${field.option}`, onclick }, "+ another"));
  }
  element.append(help);
  return element;
}

function buildForm() {
  const kinds = [["", "Detect it"], ["traces", "Logs to traces"], ["csv", "CSV to rows"]].map(([value, label]) => make("option", { value }, label));
  const main = Object.keys(MAIN_FIELDS).map((name) => makeField(fieldNamed(name)));
  main.splice(1, 0, make("label", { id: "kind" }, "Kind", make("select", { name: "command" }, ...kinds)));
  $("#main-fields").replaceChildren(...main);
  const others = choices.fields.filter(({ name }) => !MAIN_FIELDS[name]);
  const makeGroup = (title) => {
    const fields = others.filter((field) => field.group === title).map(makeField);
    return make("details", {}, make("summary", {}, title, soft("")), make("div", { className: "fields" }, ...fields));
  };
  const titles = [...new Set(others.map((field) => field.group))];
  $("#groups").replaceChildren(...titles.map(makeGroup));
}

// Returns a flag's state, or the texts of any other field's controls that are not empty.
function valueOf(field) {
  const controls = controlsOf(field.name);
  return field.control === "flag" ? controls[0].checked : controls.map((control) => control.value).filter((value) => value);
}

function setValue(field, value) {
  const [first, ...others] = controlsOf(field.name);
  others.forEach((control) => control.remove());
  if (field.control === "flag") {
    first.checked = value === true;
    return;
  }
  const [text = "", ...more] = [value ?? []].flat();
  const isUnlisted = field.choices && ![...first.options].some((option) => option.value === text);
  if (isUnlisted) first.append(make("option", { value: text }, text));
  first.value = text;
  first.parentNode.append(...more.map((furtherText) => textBox(field, furtherText)));
}

// Returns the values to post. Of a configured job, those are only what differs from its file.
function formValues() {
  const job = configuredJob();
  const values = job ? { job: job.name } : { command: form.elements.command.value };
  for (const field of choices.fields) {
    const value = valueOf(field);
    const usual = job?.values[field.name] ?? (field.control === "flag" ? false : []);
    if (JSON.stringify(value) === JSON.stringify(usual)) continue;
    const given = field.name === "header" ? value.filter((header) => !usual.includes(header)) : value;
    values[field.name] = field.control === "text" ? (given[0] ?? "") : given;
  }
  if (values.schema && !job) delete values.infer; // A schema has the types.
  return values;
}

function fillForm(values) {
  for (const field of choices.fields) setValue(field, values[field.name]);
}

// Fills the form with values that `formValues` has returned.
function restoreForm({ job = "", command = "", ...changes }) {
  form.elements.job.value = choices.jobs.some(({ name }) => name === job) ? job : "";
  form.elements.command.value = command;
  if (job === form.elements.job.value) fillForm({ ...configuredJob()?.values, ...changes });
  formChanged();
}

function chooseInputs(paths) {
  startedInputs = null;
  const output = form.elements.output.value;
  restoreForm({ ...NEW_JOB, input: paths, output: configuredJob() || output === suggestion ? "" : output });
}

// Clears the options that are folded away once the form has other inputs than those that they were run with.
function dropOptionsOfLastRun() {
  if (startedInputs === null || startedInputs === JSON.stringify(formValues().input)) return;
  startedInputs = null;
  for (const field of choices.fields.filter(({ name }) => !MAIN_FIELDS[name])) setValue(field, undefined);
}

// Shows the options that are set in the groups beside the Start button, each with a way to remove it.
function showOptionsSet() {
  const values = formValues();
  const fields = choices.fields.filter(({ name }) => !MAIN_FIELDS[name] && values[name] && !$(`#field-${name}`).hidden);
  const chip = (field) => {
    const onclick = () => {
      setValue(field, configuredJob()?.values[field.name]);
      formChanged();
    };
    const value = field.control === "flag" || field.name === "header" ? "" : ` ${values[field.name]}`;
    return make("button", { type: "button", className: "badge warning", title: "Remove this option", onclick }, `${field.option}${value} ×`);
  };
  draw($("#also-set"), fields.map(({ name }) => [name, values[name]]), () => fields.map(chip));
}

// Shows only the fields of the present command, and how many are set in each group.
function showFields() {
  const command = commandNow();
  $("#kind").hidden = Boolean(configuredJob());
  form.elements.command.options[0].textContent = { traces: "Detected: logs to traces", csv: "Detected: CSV to rows" }[detected] ?? "Detect it";
  for (const field of choices.fields) {
    const element = $(`#field-${field.name}`);
    element.hidden = Boolean(command) && !field.commands.includes(command);
    for (const control of element.querySelectorAll("input, button")) control.disabled = field.is_fixed && Boolean(configuredJob());
  }
  for (const group of $$("#groups details")) {
    const shown = choices.fields.filter(({ name }) => group.querySelector(`#field-${name}:not([hidden])`));
    const given = shown.filter((field) => valueOf(field) === true || valueOf(field).length).length;
    group.hidden = shown.length === 0;
    group.querySelector("summary span").textContent = given ? ` (${given} set)` : "";
  }
  $("#drop").hidden = Boolean(configuredJob());
  showOptionsSet();
}

function formChanged() {
  const { header, ...kept } = formValues(); // A header may hold a secret, so it is not stored.
  sessionStorage.form = JSON.stringify(kept);
  showFields();
  loadPreviewSoon();
}

// Respells a path, or a message that starts with one, from the root. A job spells them from its working directory.
function fromRoot(text) {
  const { root_prefix } = choices;
  return root_prefix && text.startsWith(root_prefix) ? text.slice(root_prefix.length) : text;
}

// Splits a message into texts and buttons, so that each option that it names leads to its field, and fills in a number
// that follows it. Each alternative that it offers starts a line.
function withOptions(message) {
  const text = fromRoot(message).replace(/\), or (?=--)/g, "),\nor ");
  return text.split(/(--[a-z][a-z-]*(?: \d+(?= |$))?)/).map((part) => {
    const [option, value] = part.split(" ");
    const field = choices.fields.find((candidate) => candidate.option === option);
    if (!field) return part;
    const onclick = () => {
      if (value && field.control === "text" && choices.can_write) {
        setValue(field, value);
        formChanged();
      }
      showField(field.name);
    };
    return make("button", { type: "button", className: "link", onclick }, part);
  });
}

function showField(name) {
  if (!choices.can_write) return;
  const [control] = controlsOf(name);
  $(`#field-${name}`).hidden = false;
  Object.assign(control.closest("details") ?? {}, { open: true, hidden: false });
  control.focus();
}

function showFormError(message) {
  draw($("#form-error"), message, () => withOptions(message));
  $("#form-error").hidden = !message;
}

async function start(confirmed) {
  const button = $("#start");
  if (button.ariaDisabled === "true" && !confirmed) return;
  const values = formValues();
  button.ariaDisabled = "true";
  showFormError("");
  try {
    const answer = await ask("/api/runs", {}, { ...values, confirmed });
    if (answer.confirm) {
      $("#confirm-title").textContent = form.elements.if_exists.value === "update" ? "Overwrite rows with the same keys?" : "Replace what is there?";
      $("#confirm-list").replaceChildren(...answer.confirm.split("\n").map((line) => make("li", {}, line)));
      Object.assign($("#confirm"), { returnValue: "no" }).showModal();
    } else {
      startedInputs = values.job ? null : JSON.stringify(values.input);
      await loadRuns();
      go({ run: answer.id });
      $("#outcome").scrollIntoView({ block: "nearest" });
    }
  } catch (error) {
    showFormError(error.message);
  }
  button.ariaDisabled = "false";
}

// Fetches the jobs and files that the form offers. The first time, it builds the form and restores this tab's values.
async function loadChoices() {
  const isFirst = choices.fields.length === 0;
  const answer = await ask("/api/choices");
  if (isFirst && choices.fields.length) return;
  choices = answer;
  setOptions(form.elements.job, [["", "Choose files…"], ...choices.jobs.map(({ name }) => [name, name])]);
  $("#job-choice").hidden = choices.jobs.length === 0;
  draw($("#paths"), choices.files, () => choices.files.map((value) => make("option", { value })));
  $("#forms").hidden = !choices.can_write;
  $("#run").classList.toggle("split", choices.can_write);
  if (!isFirst || !choices.can_write) return;
  say($("#root"), `Paths start from ${choices.root}. Files of up to ${spelledBytes(choices.upload_bytes)} are copied to its folder uploads.`);
  buildForm();
  restoreForm(sessionStorage.form ? JSON.parse(sessionStorage.form) : NEW_JOB);
}

form.oninput = ({ target }) => {
  if (target.id === "picker") return;
  if (target.name === "job") fillForm(configuredJob()?.values ?? NEW_JOB);
  if (target.name === "input") dropOptionsOfLastRun();
  showFormError("");
  formChanged();
};
form.onsubmit = (event) => {
  event.preventDefault();
  start(false);
};
// A quick job may be over before the second of two presses or clicks.
form.onkeydown = (event) => {
  const wouldStart = event.key === "Enter" && event.target.matches("input, #start");
  if (!wouldStart) {
    lastEnter = -Infinity;
    return;
  }
  if (event.repeat || event.timeStamp - lastEnter < REPEAT_MS) event.preventDefault();
  lastEnter = event.timeStamp;
};
$("#start").onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
};
$("#clear").onclick = () => {
  form.elements.job.value = form.elements.command.value = "";
  form.oninput({ target: form.elements.job });
};
$("#confirm").onclose = ({ target }) => {
  if (target.returnValue === "yes") start(true);
};
$("#opening").onsubmit = async (event) => {
  event.preventDefault();
  try {
    const { id } = await ask("/api/outputs", {}, { path: event.target.elements.path.value });
    say($("#open-error"), "");
    await loadRuns();
    await showOpened(id);
  } catch (error) {
    say($("#open-error"), error.message);
  }
};
