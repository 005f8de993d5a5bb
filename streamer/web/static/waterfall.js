// The waterfall of one trace.

const STEPS_IN_A_GROUP = 100;
const MARKS = {
  inferred: "The call was not logged, and is made from its events.",
  detached: "Its link to the call above was not logged, so it was placed by time.",
  skewed: "Its clock disagrees with its caller's, so it is drawn moved.",
};

// Makes one row of the waterfall. `whole` is the length of time that the full width stands for.
function stepOf({ kind, depth, start, end, title, text, span, error, marks = [], attributes = [], critical, count, total }, whole) {
  const bar = make("i", {});
  bar.style.left = `${(100 * Math.min(start, end)) / whole}%`;
  bar.style.width = `${(100 * Math.abs(end - start)) / whole}%`;
  const fallback = title ? "" : span;
  const description = kind === "missing" ? span : (text ?? fallback);
  const label = make("div", { className: "label", title: span ? `span ${span}` : "" },
    depth > 12 && soft(`(${depth}) `),
    kind === "folded" && soft(`${number(count)} more × `),
    title && make("b", {}, title), " ", description, " ",
    error && kind === "call" && badge("error", "error"),
    ...marks.map((mark) => badge(mark, "soft")),
    ...attributes.map((attribute) => make("code", {}, attribute)));
  if (kind === "event" && !error) label.onclick = () => label.classList.add("is-whole");
  label.style.paddingLeft = `${Math.min(depth, 12) * 12}px`;
  const time = { call: duration(end - start), event: `+${duration(start)}`, missing: "", folded: duration(total ?? 0) }[kind];
  return make("div", { className: `step ${kind}${error ? " has-error" : ""}${critical ? " is-critical" : ""}` }, label, make("div", { className: "track" }, bar), make("div", { className: "number" }, time));
}

function waterfallOf({ head, orphans, steps, total, whole }) {
  const groups = [];
  for (let index = 0; index < steps.length; index += STEPS_IN_A_GROUP) {
    groups.push(make("div", { className: "steps" }, ...steps.slice(index, index + STEPS_IN_A_GROUP).map((step) => stepOf(step, whole || 1))));
  }
  const first = Number(place().step) || 0;
  const last = first + steps.length;
  const facts = [withZone(head.start), duration(head.duration_us), counted(head.calls, "call")];
  if (head.errors) facts.push(`${number(head.errors)} failed`);
  if (orphans) facts.push(`${counted(orphans, "orphan")} left out`);
  const paging = () =>
    steps.length < total && make("p", { className: "bar soft" }, `Rows ${number(first + 1)}–${number(last)} of ${number(total)}`,
      first > 0 && link({ step: "" }, "From the top"), last < total && link({ step: last }, "Further rows"));
  return [
    make("div", { className: "bar" }, make("h2", { className: "grow" }, head.id), make("button", { name: "close", onclick: () => go({ trace: "", step: "", unfolded: "" }) }, "Close")),
    make("p", { className: "soft" }, facts.filter((fact) => fact).join(" · ")),
    legendOf(steps), axisOf(whole), paging(), ...groups, paging(),
  ];
}

// Says what the colours mean, and the marks that these steps have.
function legendOf(steps) {
  const marks = new Set(steps.flatMap((step) => step.marks ?? []));
  const hasKind = (kind) => steps.some((step) => step.kind === kind);
  const item = (...children) => make("div", {}, ...children);
  return make("div", { className: "legend soft" },
    item("Strong bars are the critical path, which the trace's end waited for."),
    ...[...marks].map((mark) => item(badge(mark, "soft"), ` ${MARKS[mark]}`)),
    hasKind("missing") && item("A missing call is named as a caller, but is in no log."),
    hasKind("folded") && item("Of calls that are alike, the slowest is drawn. ", link({ unfolded: "1", step: "" }, "Show all")),
    place().unfolded && item(link({ unfolded: "", step: "" }, "Fold calls that are alike")));
}

function axisOf(whole) {
  return make("div", { className: "ticks" }, make("div", {}), make("div", { className: "axis" }, soft("0"), soft(duration(whole / 2)), soft(duration(whole))));
}
