// The Run view: how a run is going, or how it went.

function showRun(run) {
  $("#no-run").hidden = Boolean(run);
  $("#progress").hidden = !run;
  if (!run) return;
  const isRunning = run.state === "running";
  const isOpened = run.state === "opened";
  const state = isRunning ? run.phase : run.state;
  const tone = isRunning && run.message ? "warning" : run.state;
  say($("#run-name"), run.name);
  say($("#state"), state);
  $("#state").className = `badge ${tone}`;
  $("#cancel").hidden = !run.can_cancel || !choices.can_write;
  $("#go-on").hidden = !choices.can_write || !canGoOn(run);
  $("#share").hidden = run.follows || !(isRunning || run.state === "done");
  if (isRunning && run.share === null) $("#share").removeAttribute("value");
  else $("#share").value = run.share ?? 1;
  draw($("#run-message"), run.message, () => withOptions(run.message));
  Object.assign($("#run-message"), { className: `notice ${tone}`, hidden: !run.message });
  showFigures(run, isOpened);
  showFacts(run);
  showThroughput(run, isRunning);
  showCommand($("#run-command"), run.command);
}

// Tells whether a followed run has stopped, and no later run has taken its place.
function canGoOn(run) {
  const isReplaced = runs.some((other) => other.id > run.id && other.follows && other.output === run.output);
  return Boolean(run.form) && run.state !== "running" && !isReplaced;
}

function showFigures(run, isOpened) {
  const { unrelated, ...reasons } = run.rejected;
  const isPending = run.is_dry || (run.state === "running" && !run.follows);
  const written = isPending ? "accepted" : "written";
  const traceFigure = () => ["trace-count", `Traces ${run.follows ? "and late parts " : ""}${written}`, number(run.traces)];
  const rowFigure = () => ["written", `Rows ${written}`, number(run.written)];
  const figures = [
    ["read", run.is_traces ? "Log records read" : "Rows read", number(run.read)],
    run.is_traces ? traceFigure() : rowFigure(),
    ["rejected", "Rejected", number(sum(Object.values(reasons)))],
    ["seconds", "Time", duration(1e6 * run.seconds)],
  ];
  draw($(".figures"), [figures, isOpened], () =>
    isOpened ? [] : figures.map(([id, label, value]) => make("div", {}, make("dt", {}, label), make("dd", { id }, value))));
  draw($("#reasons"), run.rejected, () => [
    ...Object.entries(reasons).map(([reason, count]) =>
      make("button", { name: reason, className: "badge warning", onclick: () => go({ view: "rejects", reason }) }, `${number(count)} ${reason}`)),
    unrelated > 0 && badge(`${counted(unrelated, "line")} with no trace id`, "soft"),
  ]);
}

function viewsOf(run) {
  if (run.state === "opened") return ["records", "traces"];
  return run.is_traces ? ["traces", "services"] : ["records"];
}

function showFacts(run) {
  const isStored = !run.is_dry && (run.follows || ["done", "opened"].includes(run.state));
  const views = viewsOf(run);
  const facts = [
    ["Output", `${run.output}${run.output_kind && ` (${run.output_kind})`}${run.is_dry ? ", not written in a dry run" : ""}`],
    ["Tables", !run.is_traces && isStored && run.tables?.join(", ")],
    ["Rejects", run.rejects_file],
    ["Notes", run.notes.length > 0 && run.notes],
  ].filter(([, value]) => value);
  const contentOf = (value) => (Array.isArray(value) ? value.map((note) => make("div", {}, ...withOptions(note))) : [value]);
  draw($("#facts"), [facts, isStored, run.id], () => [
    ...facts.flatMap(([label, value]) => [make("dt", {}, label), make("dd", {}, ...contentOf(value))]),
    ...(isStored ? [make("dt", {}, "See"), make("dd", { className: "bar" }, ...views.map((view) => link({ view }, `its ${view}`)))] : []),
  ]);
}

function showThroughput(run, isRunning) {
  const rates = [0, ...run.rates];
  const peak = Math.max(...rates);
  const points = rates.map((rate, index) => {
    const x = (100 * index) / Math.max(1, rates.length - 1);
    const y = 100 - (96 * rate) / (peak || 1);
    return `${x},${y}`;
  });
  $("#throughput").hidden = !isRunning && rates.length < 4;
  $("#chart polyline").setAttribute("points", points.join(" "));
  $("#chart polygon").setAttribute("points", `0,100 ${points.join(" ")} 100,100`);
  say($("#peak"), `${isRunning ? `${number(rates.at(-1))} now, ` : ""}${number(peak)} at the peak`);
  const [value, max] = run.buffer ?? [0, 1];
  $("#buffer").hidden = !run.buffer;
  say($("#buffered"), `${number(value)} of ${number(max)} ids`);
  Object.assign($("#fill"), { max, value });
}

$("#go-on").onclick = () => {
  restoreForm(shownRun().form);
  start(false);
};
$("#cancel").onclick = () => ask(`/api/runs/${shownRun().id}/cancel`, {}, {}).then(poll, poll);
