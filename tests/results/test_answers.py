"""`show` and `summary`, on logs and on every kind of output."""

import gzip
import json
import os
import random
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

import streamer
from streamer.results import figures as summing
from streamer.traces.objects import calls_in
from streamer.traces.times import instant
from tests.logs.writing import event, span
from tests.model import span_line
from tests.results.trees import assert_sums_up
from tests.runners.daemon.driving import append, daemon
from tests.running import COMMAND, FIXTURES, cli, files_here, public_data, read_jsonl, run_csv, run_traces
from tests.traces.test_keeping import as_log, messy
from tests.webserver import Server


def summary(input, **options):
    return msgspec.to_builtins(streamer.summary(input, **options))


def messy_log(seed=1, traces=40):
    rng = random.Random(seed)
    Path("a.log").write_text(as_log(rng, messy(rng, traces), None))
    run_traces("a.log", output="trees.jsonl")
    return read_jsonl("trees.jsonl")


@pytest.mark.parametrize("kernel", ["compiled", "python"])
@pytest.mark.parametrize("seed", range(6))
def test_the_figures_are_right(seed, kernel, monkeypatch):
    monkeypatch.setenv("STREAMER_KERNEL", kernel)
    monkeypatch.setattr("streamer.results.answers.BLOCK_BYTES", [1, 3000, 10**6][seed % 3])
    traces = messy_log(seed)
    assert_sums_up(summary("trees.jsonl"), traces)


@pytest.mark.parametrize("name", ["logs/trainticket", "logs/zipkin", "logs/shop", "traces/small-log.txt"])
def test_real_logs(name):
    run_traces(path := public_data(name))
    assert_sums_up(summary(path), traces := read_jsonl("out.jsonl"))
    assert json.loads(cli("show", "--json", traces[-1]["id"], path).stdout) == traces[-1]


def assert_answers(location, traces, **options):
    assert_sums_up(summary(location, **options), traces)
    for trace in traces[:3]:
        assert calls_of(streamer.show(trace["id"], location, **options)) == calls_of(
            streamer.show(trace["id"], "a.log")
        )
    with pytest.raises(streamer.NotFoundError, match='found no trace "t\'1"'):
        streamer.show("t'1", location, **options)


def calls_of(trace):
    """The table of spans has neither the spelling of times nor the callers that are missing."""
    return [
        (call.span, instant(call.start), instant(call.end), call.error, call.detached, call.events, depth)
        for call, depth in calls_in(trace.root)
    ]


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("out.jsonl.gz", {}),
        ("out/", {}),
        ("out/", {"table_prefix": "shop_"}),
        ("out/", {"to": "parquet"}),
        ("spans.parquet", {}),
        ("out.db", {"table_prefix": "shop_"}),
    ],
)
def test_files_give_the_same_answers(output, options):
    traces = messy_log()
    run_traces("a.log", output=output, **options)
    before = files_here()
    assert_answers(output, traces)
    assert files_here() == before


def test_databases_give_the_same_answers(db, monkeypatch):
    traces = messy_log()
    monkeypatch.setattr("streamer.results.database._IDS_AT_ONCE", 17)
    monkeypatch.setattr("streamer.results.answers.BLOCK_BYTES", 5000)
    for prefix in ("a_", "b_"):
        run_traces("a.log", output=db.url, table_prefix=prefix)
    with pytest.raises(streamer.UsageError, match="a_traces, b_traces; choose with --table-prefix"):
        streamer.summary(db.url)
    assert_answers(db.url, traces, table_prefix="b_")


def test_trees_are_read_from_any_input():
    traces, data = messy_log(), Path("trees.jsonl").read_bytes()
    os.mkdir("days")
    for name, lines in (
        ("days/1.jsonl", data.splitlines(True)[:9]),
        ("days/2.jsonl", data.splitlines(True)[9:]),
    ):
        Path(name).write_bytes(b"".join(lines))
    shutil.make_archive("days", "zip", "days")
    Path("t.zst").write_bytes(subprocess.check_output(["zstd", "-c", "trees.jsonl"]))
    with Server(data) as server:
        for location in ("days", "days/*", "days.zip", "t.zst", f"{server.url}/t"):
            assert_sums_up(summary(location), traces)
    assert_sums_up(json.loads(cli("summary", "--json", input=data[:-1]).stdout), traces)
    run_traces("a.log", output="out/", to="parquet")
    assert_sums_up(json.loads(cli("summary", "--json", *Path("out").iterdir()).stdout), traces)


def test_trees_beside_their_log_are_not_counted_twice():
    traces = messy_log()
    assert_sums_up(summary("."), traces)


def test_a_folder_that_was_written_as_two_types_counts_once():
    traces = messy_log()
    for type in ("jsonl", "parquet"):
        run_traces("a.log" if type == "parquet" else FIXTURES / "shop.log", output="out/", to=type)
    assert_sums_up(summary("out/"), traces)


def test_a_trace_that_several_inputs_have_counts_once():
    traces = messy_log()
    run_traces("a.log", output="out.db")
    assert_sums_up(summary(["trees.jsonl", "out.db", "a.log"]), traces)
    os.mkdir("hosts")
    for name, line in (("web", span("a", 1, 9)), ("db", span("b", 2, 3, "a", "db"))):
        append(f"{name}.log", f"{line}\n")
        run_traces(f"{name}.log", output=f"hosts/{name}.jsonl")
    assert summary("hosts") == summary(["web.log", "db.log"])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("no stock\n\tat Cart.add", "no stock"),
        (
            'Traceback (most recent call last):\n  File "a.py"\ndb.Timeout: lock wait\nsee the log\n',
            "db.Timeout: lock wait",
        ),
    ],
)
def test_the_cause_is_the_line_that_names_the_error(message, cause):
    append("a.log", span("a", 1, 9) + "\n", event(2, message, "a", level="error") + "\n")
    assert summary("a.log")["failed"][0]["cause"] == f"web: {cause}"


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        (
            "java.io.IOException: full\n\tat a.B.c(B.java:4)\n\tat a.D.e(D.java:5)",
            "java.io.IOException: full at B.java:4",
        ),
        (
            'Traceback (most recent call last):\n  File "/app/b.py", line 2\nKeyError: 1',
            "KeyError: 1 at b.py:2",
        ),
    ],
)
def test_a_cause_has_the_error_and_the_place_of_a_stack_trace(stack, cause):
    append("a.log", span("a", 1, 9) + "\n", event(2, f"failed\n{stack}", "a", level="error") + "\n")
    assert summary("a.log")["causes"][0]["cause"] == f"failed: {cause}"


def test_otlp_output_is_read_as_a_log():
    run_traces(FIXTURES / "shop.log", emit="otlp")
    assert summary("out.jsonl")["edges"] == summary(FIXTURES / "shop.log")["edges"] != []


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"output": "out/"}, {"output": "out/", "to": "parquet"}])
async def test_parts_are_joined(options):
    first = [span("a", 1, 9, name="GET /"), span("c", 3, 4, "b", "db"), span("x", 1, 2, trace="other")]
    late = [span("b", 2, 8, "a", "cart"), event(3.5, "deadlock", "c", "db", level="error")]
    async with daemon(wait=1, segment_age=0, **options) as following:
        for lines in (first, late):
            append("logs/a.log", *(f"{line}\n" for line in lines))
            await following.catch_up(5)
    output = options.get("output", "out.jsonl")
    assert options or [trace.get("part") for trace in read_jsonl(output)] == [None, None, 2]
    assert await streamer.ashow("t", output) == await streamer.ashow("t", "logs")
    assert await streamer.asummary(output) == await streamer.asummary("logs")
    assert [edge.caller for edge in (await streamer.asummary(output)).edges] == ["cart", "web"]
    with pytest.raises(streamer.UsageError, match="use ashow"):
        streamer.show("t", output)


def test_parts_wait_in_the_temporary_folder():
    run_traces(FIXTURES / "shop.log")
    Path("twice.jsonl").write_text(2 * Path("out.jsonl").read_text())
    assert summary("out.jsonl", temp_dir="scratch")["traces"] == 3
    with pytest.raises(streamer.StreamerError, match="cannot make a temporary file.*--temp-dir"):
        summary("twice.jsonl", temp_dir="scratch")
    os.mkdir("scratch")
    assert summary("twice.jsonl", temp_dir="scratch")["traces"] == 3
    assert os.listdir("scratch") == []


def test_the_heading_is_in_the_given_zone():
    shown = cli("show", "9f2c41d7", FIXTURES / "pods", "--timezone", "Asia/Tokyo").stdout.decode()
    assert shown.startswith("9f2c41d7  2026-03-14T18:00:01.000+09:00, 2 calls")


def test_filters_of_other_types_than_text():
    log = FIXTURES / "shop.log"
    assert [trace.id for trace in streamer.find(log, slower=timedelta(seconds=0.1))] == ["checkout-1"]
    for filters in ({"slower": 1}, {"slower": timedelta(-1)}, {"since": 5}, {"until": 1.5}):
        with pytest.raises(streamer.UsageError, match="such as"):
            streamer.find(log, **filters)


def test_explain_can_be_quiet():
    loud, quiet = cli("explain", FIXTURES / "pods"), cli("explain", "-q", FIXTURES / "pods")
    assert quiet.stdout == loud.stdout != b""
    assert quiet.stderr == ""


def test_the_waterfall():
    lines = [
        span("a", 1, 9, name="GET /", user="x"),
        span("b", 2, 5, "a", "cart"),
        span("c", 6, 8, "gone", "db"),
    ]
    append(
        "a.log", *(f"{line}\n" for line in [*lines, event(4, "no\x1b[2J\nstock", "b", "cart", level="error")])
    )
    drawn = cli("show", "t", "a.log", "--keep", "user", env=os.environ | {"COLUMNS": "64"}).stdout.decode()
    assert drawn.splitlines()[1:] == [
        "0─────4 s────8 s",
        "████████████████       8 s  web GET /  user=x",
        "  ██████               3 s    cart  ERROR",
        "      ·               +3 s      error: no\\x1b[2J",
        "                                  stock",
        "          ░░░░                missing call gone",
        "          ████         2 s      db  (detached)",
    ]


def test_a_deep_trace_takes_room_in_proportion():
    append("a.log", span_line("t", span="0"), *(span_line("t", str(n), str(n + 1)) for n in range(9_999)))
    drawn = cli("show", "t", "a.log").stdout
    assert (drawn.count(b"\n"), len(drawn) < 200 * 10_000) == (10_002, True)
    assert summary("a.log")["edges"] == [{"caller": "web", "service": "web", "calls": 9_999, "errors": 0}]


@pytest.mark.parametrize(
    "given", [" 00f067aa0ba902b7\n", "0x00F067AA0BA902B7", "0" * 16 + "00f067aa0ba902b7"]
)
def test_an_id_may_be_spelled_as_in_a_log(given):
    append("a.log", span_line("00f067aa0ba902b7"), span_line("00f067aa0ba902b70"))
    assert streamer.show(given, "a.log").id == "00f067aa0ba902b7"


def test_names_are_bounded_and_totals_stay_true(monkeypatch):
    monkeypatch.setattr(summing, "MAX_NAMES", 3)
    append("a.log", *(span("a", 1, 2, trace=f"t{n}", name=f"job {n}") + "\n" for n in range(10)))
    [web] = summary("a.log")["services"]
    assert (web["calls"], [(entry["name"], entry["calls"]) for entry in web["names"][:2]]) == (
        10,
        [(None, 7), ("job 0", 1)],
    )
    monkeypatch.setattr(summing, "MAX_SERVICES", 2)
    with pytest.raises(streamer.StreamerError, match="--field service="):
        summary(FIXTURES / "shop.log")


def test_what_goes_wrong_is_named():
    data = (FIXTURES / "shop.traces.jsonl").read_bytes()
    Path("cut.jsonl").write_bytes(data[:-20])
    done = cli("summary", "--json", "cut.jsonl")
    assert (json.loads(done.stdout)["traces"], "ends in the middle of a line" in done.stderr) == (2, True)
    Path("bad.jsonl").write_bytes(data + b"oops\n" + data)
    Path("cut.jsonl.gz").write_bytes(gzip.compress(data)[:-9])
    run_csv(FIXTURES / "people.csv", output="rows.db")
    run_csv(FIXTURES / "people.csv", output="rows.parquet")
    Path("cut.parquet").write_bytes(Path("rows.parquet").read_bytes()[:-9])
    for location, message in {
        "bad.jsonl": "bad.jsonl has a line that streamer did not write",
        "cut.jsonl.gz": "is truncated",
        "rows.db": "rows.db has no traces",
        "rows.parquet": "rows.parquet has no traces",
        "cut.parquet": "cannot read cut.parquet",
        "none.db": "cannot read none.db",
    }.items():
        assert message in cli("summary", location, status=1).stderr
    assert not Path("none.db").exists()
    assert "left out records: " in cli("summary", FIXTURES / "damaged.log").stderr
    assert "id before the input" in cli("show", "rows.db", status=2).stderr
    assert "Missing argument" in cli("show", status=2).stderr
    reader = subprocess.run(
        f"{' '.join(COMMAND)} summary {FIXTURES}/shop.log | true", shell=True, capture_output=True
    )
    assert reader.stderr == b""


def test_a_large_five_field_log_is_narrowed_to_the_same_tree(monkeypatch):
    ids = ["abc", "abc1", "ABC2", "xyz"]
    lines = [span_line(id, span="a") for id in ids] + [span_line(id, "a", "ABC1") for id in ids]
    Path("a.log").write_text("".join(lines).rstrip())
    whole = [streamer.show(id, "a.log") for id in [*ids, "ABC1"]]
    monkeypatch.setattr("streamer.results.narrowing._LEAST_BYTES", 0)
    assert [streamer.show(id, "a.log") for id in [*ids, "ABC1"]] == whole
    assert [len(trace.root.calls) for trace in whole] == [1] * 5
