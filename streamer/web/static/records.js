// The Records and Rejects views.

const tablesPanel = new Panel("tables", ({ tables }) => tables.length === 0);
const rowsPanel = new Panel("rows", ({ total }) => total === 0 && !place().search);
const rejectsPanel = new Panel("rejects");

function showRecords(run) {
  const { found } = rowsPanel.load(run, only(place(), ["table", "search", "offset"]));
  if (rowsPanel.seen !== tablesPanel.seen && !tablesPanel.isLoading && found && found !== tablesPanel.askedWith) {
    tablesPanel.forget();
    tablesPanel.askedWith = found;
  }
  const tables = tablesPanel.load(run, {}).found?.tables ?? (found ? [[found.table]] : []);
  const label = ([name, total]) => [name, total === undefined ? name : `${name} (${number(total)})`];
  setOptions($("#table"), tables.map(label), found?.table ?? place().table);
  $("#table").parentNode.hidden = tables.length === 0;
  rowsPanel.showPager("#records", found?.rows.length ?? 0, offsetTurns());
  rowsPanel.show($("#records .grid"), ({ names, rows }) => [
    rows.length ? table(names, rows.map(valueRow)) : empty(place().search ? "No row has that." : "No rows."),
  ]);
}

function showRejects(run) {
  const filter = only(place(), ["reason", "search"]);
  const { found } = rejectsPanel.load(run, { ...filter, ...only(place(), ["offset"]) });
  if (rejectsPanel.answer) {
    const reasons = Object.entries(found?.reasons ?? {}).map(([reason, count]) => [reason, `${reason} (${number(count)})`]);
    setOptions($("#reason"), [["", "All"], ...reasons], filter.reason ?? "");
  }
  const all = sum(Object.values(found?.reasons ?? {}));
  const download = (id, query, text) => make("a", { id, href: address(`/api/runs/${run.id}/rejects.jsonl`, query), download: "" }, text);
  draw($("#downloads"), [run?.id, filter, all, found?.total], () =>
    found ? [
      soft(found.file),
      download("download", {}, `Download all ${number(all)}`),
      found.total > 0 && found.total < all && download("download-some", filter, `Download these ${number(found.total)}`),
    ] : []);
  rejectsPanel.showPager("#rejects", found?.rejects.length ?? 0, offsetTurns());
  const rejectRow = (own) =>
    row(cell(own.source), cell(number(own.line), "number"), cell(own.column ?? ""), cell(badge(own.reason, "warning")), cell(own.message, "wrap"), cell(own.text, "wrap mono"));
  rejectsPanel.show($("#rejects .grid"), ({ rejects }) => [
    rejects.length ? table(["File", ["Line"], "Column", "Reason", "Why", "Text"], rejects.map(rejectRow)) : empty("No reject matches."),
  ]);
}
