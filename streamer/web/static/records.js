// The Records and Rejects views.

const tablesPanel = new Panel("tables", ({ tables }) => tables.length === 0);
const rowsPanel = new Panel("rows", ({ total }) => total === 0 && !place().search);
const rejectsPanel = new Panel("rejects");

function showRecords(run) {
  const { result } = rowsPanel.load(run, only(place(), ["table", "search", "offset"]));
  // The tables' totals are fetched again when the rows are from another moment of the run.
  if (rowsPanel.fetchedCounts !== tablesPanel.fetchedCounts && !tablesPanel.isLoading && result && result !== tablesPanel.askedWith) {
    tablesPanel.forget();
    tablesPanel.askedWith = result;
  }
  const tables = tablesPanel.load(run, {}).result?.tables ?? (result ? [[result.table]] : []);
  const label = ([name, total]) => [name, total === undefined ? name : `${name} (${number(total)})`];
  setOptions($("#table"), tables.map(label), result?.table ?? place().table);
  $("#table").parentNode.hidden = tables.length === 0;
  rowsPanel.showPager("#records", result?.rows.length ?? 0, offsetTurns());
  rowsPanel.show($("#records .grid"), ({ names, rows }) => [
    rows.length ? table(names, rows.map(valueRow)) : empty(place().search ? "No row has that." : "No rows."),
  ]);
}

function showRejects(run) {
  const filter = only(place(), ["reason", "search"]);
  const { result } = rejectsPanel.load(run, { ...filter, ...only(place(), ["offset"]) });
  if (rejectsPanel.answer) {
    const reasons = Object.entries(result?.reasons ?? {}).map(([reason, count]) => [reason, `${reason} (${number(count)})`]);
    setOptions($("#reason"), [["", "All"], ...reasons], filter.reason ?? "");
  }
  const all = sum(Object.values(result?.reasons ?? {}));
  const download = (id, query, text) => make("a", { id, href: address(`/api/runs/${run.id}/rejects.jsonl`, query), download: "" }, text);
  draw($("#downloads"), [run?.id, filter, all, result?.total], () =>
    result ? [
      soft(fromRoot(result.file)),
      download("download", {}, `Download all ${number(all)}`),
      !result.is_csv && result.total > 0 && result.total < all && download("download-some", filter, `Download these ${number(result.total)}`),
    ] : []);
  $("#earlier").hidden = !result?.are_earlier;
  rejectsPanel.showPager("#rejects", result?.rejects.length ?? 0, offsetTurns());
  const rejectRow = (reject) =>
    row(
      cell(fromRoot(reject.source)),
      cell(number(reject.line), "number"),
      cell(reject.column ?? ""),
      cell(badge(reject.reason, "warning")),
      cell(reject.message, "wrap"),
      cell(reject.text, "wrap mono"));
  rejectsPanel.show($("#rejects .grid"), ({ rejects }) => [
    rejects.length ? table(["File", ["Line"], "Column", "Reason", "Why", "Text"], rejects.map(rejectRow)) : empty("No reject matches."),
  ]);
}
