"""Paging through and searching the rows, traces and rejects of every kind of output."""

import random
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from streamer.results.blocks import OutputFile
from streamer.results.filters import Filters
from streamer.results.heads import TraceQuery
from streamer.results.opening import open_output
from streamer.results.rejects import Rejects
from tests.results.test_answers import messy_log
from tests.results.trees import calls_with_parents, length, shift_calls, times
from tests.running import run_csv, run_traces

FIELDS = [{"name": "id", "type": "integer"}, {"name": "it's"}, {"name": "price", "type": "number"}]
TEXTS = ["Größe", "100%", "a_b", "it's \\", 'say "hi"', "", "plain"]


@pytest.fixture(params=["out.jsonl", "out.jsonl.gz", "out/", "out/ parquet", "sqlite", "mysql", "postgres"])
def output(request):
    if request.param in ("mysql", "postgres"):
        return {"output": request.getfixturevalue(request.param).url}
    location, _, type = request.param.replace("sqlite", "out.db").partition(" ")
    return {"output": location, "to": type or None}


def test_rows(output):
    rows = [[str(n), TEXTS[n % 7] or None] for n in range(1, 131)]
    for name, table_rows in (("big", rows), ("small", rows[:2])):
        quoted = (f"""{id},"{(text or "").replace('"', '""')}",2.5\n""" for id, text in table_rows)
        Path(f"{name}.csv").write_text("id,it's,price\n" + "".join(quoted))
    run_csv("big.csv", "small.csv", schema=FIELDS, key="id", escape="none", **output)
    with closing(open_output(output["output"])) as opened:
        assert {table: opened.rows(table).total for table in opened.tables()} == {"big": 130, "small": 2}
        page = opened.rows("big", "", 100, 50)
        assert (list(page.names), [row[:2] for row in page.rows]) == (["id", "it's", "price"], rows[100:])
        assert float(page.rows[0][2]) == 2.5
        for search in ("GRÖ", "%", "_", "'", "\\", '"HI', "price", "big", "12"):
            wanted = [row for row in rows if any(search.lower() in (value or "").lower() for value in row)]
            if search == "GRÖ" and output["output"].startswith("postgres"):  # Its locale may know only ASCII.
                search = "Grö"
            page = opened.rows("big", search, 1, 5)
            assert ([row[:2] for row in page.rows], page.total) == (wanted[1:6], len(wanted)), search


def test_traces(output):
    traces = messy_log(traces=30)
    for trace in traces:
        shift_calls(trace["root"])
    run_traces("a.log", **output)
    rng = random.Random(1)

    def fits(trace, query, filters):
        calls = [call for call, _ in calls_with_parents(trace["root"])]
        return (
            (not filters.errors or any("error" in call for call in calls))
            and (not filters.service or any(call["service"] == filters.service for call in calls))
            and (not filters.slower or length(trace) > 20 * 10**6)
            and query.search.lower() in str(trace).lower()
        )

    with closing(open_output(output["output"])) as opened:
        for _ in range(12):
            order, search = rng.choice(["recent", "slowest"]), rng.choice(["", "", "T1", "cart.ADD"])
            filters = Filters(
                service=rng.choice([None, "db", "d"]),
                errors=rng.choice([False, True]),
                slower=rng.choice([None, "20s"]),
            )
            query = TraceQuery(order, search, filters.selection(last_start=lambda: None), size=4)
            matches = [trace for trace in traces if fits(trace, query, filters)]
            keys = [
                (times(trace["root"])[0] if query.order == "recent" else length(trace), trace["id"])
                for trace in matches
            ]
            wanted, pages = [id for _, id in sorted(keys, reverse=True)], [opened.traces(query)]
            while pages[-1].heads:
                pages.append(opened.traces(replace(query, neighbour=query.key_of(pages[-1].heads[-1]))))
            assert [head.id for page in pages for head in page.heads] == wanted
            assert [(page.offset, page.total) for page in pages[:-1]] == [
                (at, len(wanted)) for at in range(0, len(wanted), 4)
            ]
            if len(pages) > 2:
                back = replace(query, neighbour=query.key_of(pages[-2].heads[0]), is_before=True)
                assert opened.traces(back) == pages[-3]


@pytest.mark.parametrize("name", ["bad.jsonl", "bad.jsonl.gz", "bad.csv", "bad.csv.gz"])
def test_rejects(name):
    Path("t.csv").write_text("id;it's;price\n1;a;1\n" + "".join(f"=x{n};é;1\n1;b;{n}\n" for n in range(60)))
    run_csv("t.csv", schema=FIELDS, key="id", rejects=name)
    rejects = Rejects(OutputFile.local(name))
    page = rejects.page("invalid", "", 50, 50)
    assert (page.total, page.reasons) == (60, {"conflict": 60, "invalid": 60})
    assert [reject.text for reject in page.rejects] == [f"=x{n};é;1" for n in range(50, 60)]
    assert rejects.page("", "X59;É", 0, 50).total == 1
    assert rejects.page("", "reason", 0, 50).total == 0
    assert b"".join(rejects.lines("", "")).count(b"\n") == 120
