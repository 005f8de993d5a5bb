// Keeps track of what is shown, and asks the server for it.
// The "place" is the view, the run and the filters that are shown. It lives in the hash of the URL.

const PAGE_ROWS = 50;
const token = new URLSearchParams(location.search).get("token");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;
const place = () => ({ view: "run", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
// Picks those of the keys that have a value.
const only = (values, keys) => Object.fromEntries(keys.filter((key) => values[key]).map((key) => [key, values[key]]));
const hashOf = (values) => `#${new URLSearchParams(only(values, Object.keys(values)))}`;
const FIRST_PAGE = { offset: "", after: "", before: "" };
const TRACE_FILTERS = ["grep", "service", "name", "slower", "errors", "where", "since", "until"];
let runs = [];

function shownRun() {
  const { run } = place();
  return run ? runs.find(({ id }) => String(id) === run) : runs.at(-1);
}

// Returns the hash for the present place with these changes. Another view keeps only the run and the filters of traces.
function hashAfter(changes) {
  const now = { run: shownRun()?.id, ...place() };
  const isNewView = changes.view && changes.view !== now.view;
  return hashOf({ ...(isNewView ? only(now, ["run", ...TRACE_FILTERS]) : now), ...changes });
}

// Moves to the place with these changes. If it `replaces` the present one, Back does not return to that.
function go(changes, replaces = false) {
  const hash = hashAfter(changes);
  if (hash !== location.hash) {
    if (replaces) history.replaceState(null, "", hash);
    else history.pushState(null, "", hash);
  }
  render();
}

const link = (changes, ...children) => make("a", { href: hashAfter(changes) }, ...children);

// Sends a request, as a POST if it has a body, and returns the answer's JSON. What it throws is fit to show.
async function ask(path, query = {}, body = undefined, signal = undefined) {
  const options = body ? { signal, method: "POST", body: JSON.stringify(body) } : { signal };
  let response, text;
  try {
    response = await fetch(address(path, query), options);
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : new Error("streamer does not answer. Is it still running?");
  }
  if (response.status === 401) throw new Error("This link has expired. Open the URL that streamer printed.");
  if (response.status === 403) throw new Error(text);
  if (response.status >= 500) throw new Error("streamer has failed to answer this. Its terminal tells why.");
  const answer = JSON.parse(text);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// Holds the answer to one question of reading.py about a run's output.
// It is asked for again only if the question changes or the reader wants it,
// so that a list never moves under the pointer. A reply to an earlier question is dropped.
class Panel {
  constructor(question, isEmpty = () => false) {
    Object.assign(this, { question, isEmpty });
  }

  // Fetches the answer if the question is new, or if it was blank and a followed job may have stored something since.
  load(run, query) {
    const key = JSON.stringify([run?.id, run?.state, query]);
    this.currentCounts = run && this.countsIn(run);
    const isBlank = this.answer && (this.answer.nothing || this.isEmpty(this.answer));
    const mayHaveCome = run?.follows && run.state === "running" && isBlank && Date.now() > this.nextTry;
    if (key !== this.key) this.fetch(run, query, key, false);
    else if (!this.isLoading && mayHaveCome) this.fetch(run, query, key, true);
    this.again = () => {
      this.fetch(run, query, key, false);
      render();
    };
    // The polled counts may lag behind the answer's, so neither those at the request nor the answer's own are news.
    const shownCounts = [this.fetchedCounts, this.answer?.counts && this.countsIn(this.answer.counts)];
    this.isStale = Boolean(this.answer) && !this.isLoading && run?.follows && !shownCounts.includes(this.currentCounts);
    return this;
  }

  // Spells the counts on which the answer depends. What is written to a folder can be read only once its segment is there.
  countsIn({ rejected, segments, written }) {
    return JSON.stringify(this.question === "rejects" ? rejected : (segments ?? written));
  }

  // If it `isQuiet`, the old answer stays on show meanwhile.
  fetch(run, query, key, isQuiet) {
    this.request?.abort();
    const request = new AbortController();
    this.request = request;
    const began = Date.now();
    Object.assign(this, { key, isLoading: true, fetchedCounts: this.currentCounts });
    if (!isQuiet) Object.assign(this, { answer: null, error: null });
    const nothing = place().run ? "This run is no longer kept." : "Start a run, or open an output, under Run.";
    const reply = run ? ask(`/api/runs/${run.id}/${this.question}`, query, undefined, request.signal) : Promise.resolve({ nothing });
    reply
      .then((answer) => ({ answer }), (error) => ({ answer: null, error }))
      .then((outcome) => {
        if (request.signal.aborted) return;
        Object.assign(this, outcome, { isLoading: false, nextTry: Date.now() + 500 + 4 * (Date.now() - began) });
        render();
      });
  }

  // The answer, or null if it has not come or says only why there is nothing.
  get result() {
    return this.answer && !this.answer.nothing ? this.answer : null;
  }

  // Draws the answer, or why there is none. A new one starts at its top. A change in `others` draws it again.
  show(element, children, others = null) {
    const instead = () => {
      if (this.error) return [empty(this.error.message, "error"), make("button", { name: "again", className: "centred", onclick: this.again }, "Try again")];
      const open = shownRun()?.open_traces;
      const nothing = this.answer?.nothing && open ? whyNoTraces(shownRun()) : this.answer?.nothing;
      return [empty(nothing ?? "Loading…")];
    };
    if (element.answer !== this.answer) element.drawn = null;
    element.answer = this.answer;
    element.ariaBusy = String(!this.answer && !this.error);
    const content = () => (this.result ? children(this.result) : instead());
    if (draw(element, [this.key, this.error?.message, others, this.answer?.nothing && shownRun()?.open_traces], content)) element.scrollTop = 0;
  }

  // Draws a section's pager, for a page of `count` items.
  // `turns` are the changes that lead to the page before and the page after, or null if there are no pages.
  showPager(section, count, turns) {
    const { offset = 0, total = 0 } = this.result ?? {};
    const turn = (name, changes, isEnd) => {
      const onclick = () => {
        if (!isEnd) go({ ...FIRST_PAGE, ...changes });
      };
      return make("button", { name, ariaDisabled: String(isEnd), onclick }, name);
    };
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

// Returns the `turns` of a pager whose pages are placed by their offset.
function offsetTurns() {
  const offset = Number(place().offset) || 0;
  return [{ offset: Math.max(0, offset - PAGE_ROWS) }, { offset: offset + PAGE_ROWS }];
}
