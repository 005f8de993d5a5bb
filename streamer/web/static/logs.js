// The Logs view.

const SEVERITY = { debug: 0, info: 1, warning: 2, error: 3 };
const MOST_MESSAGES = 2000;
let messages = null;

function showLogs() {
  if (!messages) return draw($("#logs .grid"), null, () => [empty("Loading…")]);
  const { age, severity = 0, source = "", sort = "time", ascending } = place();
  const sources = [...new Set(messages.map((entry) => entry.source))].sort();
  setOptions($("#source"), [["", "All"], ...sources.map((name) => [name, name])], source);
  const rank = (entry) => (sort === "level" ? SEVERITY[entry.level] : entry[sort]);
  const compare = (a, b) => {
    if (rank(a) > rank(b)) return 1;
    return rank(a) < rank(b) ? -1 : 0;
  };
  const entries = messages
    .filter((entry) => (!age || entry.time >= Date.now() / 1000 - age) && SEVERITY[entry.level] >= severity)
    .filter((entry) => ["", entry.source].includes(source))
    .sort((a, b) => (ascending ? compare(a, b) : compare(b, a)));
  const arrow = ascending ? " ↑" : " ↓";
  const direction = ascending ? "ascending" : "descending";
  const heading = ([name, label]) => {
    const isSorted = name === sort;
    const onclick = () => go({ sort: name, ascending: isSorted && !ascending ? "1" : "" }, true);
    const button = make("button", { name, className: "link", onclick }, label, isSorted ? arrow : "");
    return make("th", { ariaSort: isSorted ? direction : "none" }, button);
  };
  const entryRow = ({ time, level, source, message }) =>
    row(cell(new Date(time * 1000).toLocaleString("sv"), "mono"), cell(level, level), cell(source), cell(fromRoot(message), "wrap"));
  const headings = [["time", `Time (${Intl.DateTimeFormat().resolvedOptions().timeZone})`], ["level", "Severity"], ["source", "Source"]];
  say($("#log-count"), messages.length < MOST_MESSAGES ? "" : `Only the last ${number(MOST_MESSAGES)} messages are kept.`);
  draw($("#logs .grid"), [entries, sort, ascending], () => [
    entries.length ? table([...headings.map(heading), "Message"], entries.map(entryRow)) : empty("No messages."),
  ]);
}
