// What is shown, which lives in the URL, and asking the server for it.

const PAGE_ROWS = 50;
const token = new URLSearchParams(location.search).get("token");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;
const place = () => ({ view: "run", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
const only = (values, keys) => Object.fromEntries(keys.filter((key) => values[key]).map((key) => [key, values[key]]));
const hashOf = (values) => `#${new URLSearchParams(only(values, Object.keys(values)))}`;
const FIRST_PAGE = { offset: "", after: "", before: "" };
let runs = [];

function shownRun() {
  const { run } = place();
  return run ? runs.find(({ id }) => String(id) === run) : runs.at(-1);
}

// Another view starts without the filters of this one.
function hashAfter(changes) {
  const now = { run: shownRun()?.id, ...place() };
  const isNewView = changes.view && changes.view !== now.view;
  return hashOf({ ...(isNewView ? only(now, ["run"]) : now), ...changes });
}

function go(changes, replaces = false) {
  const hash = hashAfter(changes);
  if (hash !== location.hash) history[replaces ? "replaceState" : "pushState"](null, "", hash);
  render();
}

const link = (changes, ...children) => make("a", { href: hashAfter(changes) }, ...children);

async function ask(path, query = {}, body = undefined, signal = undefined) {
  let response, text;
  try {
    response = await fetch(address(path, query), { signal, ...(body && { method: "POST", body: JSON.stringify(body) }) });
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : new Error("streamer does not answer. Is it still running?");
  }
  if (response.status === 401) throw new Error("This link has expired. Open the URL that streamer printed.");
  if (response.status >= 500) throw new Error("streamer has failed to answer this. Its terminal tells why.");
  const answer = JSON.parse(text);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// One answer about a run's output. It is asked for again only if the question changes or the reader wants it,
// so that a list never moves under the pointer. A reply to an earlier question is dropped.
class Panel {
  constructor(question, isEmpty = () => false) {
    Object.assign(this, { question, isEmpty });
  }

  load(run, query) {
    const key = JSON.stringify([run?.id, run?.state, query]);
    this.stored = run && JSON.stringify([run.written, run.rejected]);
    const isBlank = this.answer && (this.answer.nothing || this.isEmpty(this.answer));
    const mayHaveCome = run?.follows && run.state === "running" && isBlank && Date.now() > this.nextTry;
    if (key !== this.key) this.fetch(run, query, key, false);
    else if (!this.isLoading && mayHaveCome) this.fetch(run, query, key, true);
    this.again = () => (this.fetch(run, query, key, false), render());
    this.isStale = Boolean(this.answer) && !this.isLoading && run?.follows && this.stored !== this.seen;
    return this;
  }

  fetch(run, query, key, isQuiet) {
    this.request?.abort();
    const request = (this.request = new AbortController());
    const began = Date.now();
    Object.assign(this, { key, isLoading: true, seen: this.stored }, isQuiet ? {} : { answer: null, error: null });
    const nothing = place().run ? "This run is no longer kept." : "Start a run, or open an output, under Run.";
    (run ? ask(`/api/runs/${run.id}/${this.question}`, query, undefined, request.signal) : Promise.resolve({ nothing }))
      .then((answer) => ({ answer }), (error) => ({ answer: null, error }))
      .then((outcome) => {
        if (request.signal.aborted) return;
        Object.assign(this, outcome, { isLoading: false, nextTry: Date.now() + 500 + 4 * (Date.now() - began) });
        render();
      });
  }

  get found() {
    return this.answer && !this.answer.nothing ? this.answer : null;
  }

  // Draws the answer, or why there is none. A new one starts at its top.
  show(element, children) {
    const instead = () => {
      if (this.error) return [empty(this.error.message, "error"), make("button", { name: "again", className: "centred", onclick: this.again }, "Try again")];
      return [empty(this.answer?.nothing ?? "Loading…")];
    };
    if (element.answer !== this.answer) element.drawn = null;
    element.answer = this.answer;
    element.ariaBusy = String(!this.answer && !this.error);
    const content = () => (this.found ? children(this.found) : instead());
    if (draw(element, [this.key, this.error?.message], content)) element.scrollTop = 0;
  }

  // `turns` are the changes that lead to the page before and the page after.
  showPager(section, count, turns) {
    const { offset = 0, total = 0 } = this.found ?? {};
    const turn = (name, changes, isEnd) =>
      make("button", { name, ariaDisabled: String(isEnd), onclick: () => isEnd || go({ ...FIRST_PAGE, ...changes }) }, name);
    draw($(`${section} .pager`), [this.key, offset, total, count, this.isStale, turns, !this.answer], () => [
      this.isStale && make("button", { name: "refresh", className: "link", onclick: () => this.again() }, "There is more: refresh"),
      count > 0 && soft(`${number(offset + 1)}–${number(offset + count)} of ${number(total)}`),
      ...(turns && (total > 0 || !this.answer)
        ? [turn("Previous", turns[0], offset === 0), turn("Next", turns[1], offset + count >= total)]
        : []),
    ]);
  }

  forget() {
    this.request?.abort();
    this.key = this.answer = null;
  }
}

function offsetTurns() {
  const offset = Number(place().offset) || 0;
  return [{ offset: Math.max(0, offset - PAGE_ROWS) }, { offset: offset + PAGE_ROWS }];
}
