import json
import resource
from pathlib import Path

import pytest

from streamer.engine.records import MAX_GROUP_RECORDS, MAX_RECORD_BYTES
from tests.model import span_line
from tests.running import FIXTURES, cli, public_data, read_jsonl, run_traces


def run(*lines, **options):
    Path("a.log").write_bytes(b"".join(line.encode() if isinstance(line, str) else line for line in lines))
    return run_traces("a.log", **options)


def rejects():
    return read_jsonl("out.jsonl.rejects.jsonl")


def test_the_public_sample_gives_its_71_trees():
    def unordered(call):
        return call | {"calls": sorted(map(unordered, call["calls"]), key=lambda c: (c["start"], c["span"]))}

    def trees(path):
        return {trace["id"]: unordered(trace["root"]) for trace in read_jsonl(path)}

    folder = public_data("traces")
    for tuning in ([], ["--chunk-size", 2000]):
        cli("-i", folder / "small-log.txt", "-o", "out.jsonl", "-m", "AGGRESSIVE", *tuning)
        assert len(read_jsonl("out.jsonl")) == 71
        assert trees("out.jsonl") == trees(folder / "small-traces.txt")


def test_the_exact_shape_of_a_tree():
    run(span_line('t"\\é', "a", "b", "db"), span_line('t"\\é'), span_line('t"\\é', "gone", "c"))
    times = '"start":"2026-01-01T00:00:00Z","end":"2026-01-01T00:00:00Z"'
    assert Path("out.jsonl").read_text() == (
        f'{{"id":"t\\"\\\\é","root":{{{times},"service":"web","span":"a","calls":['
        f'{{{times},"service":"db","span":"b","calls":[]}}]}},"orphans":1}}\n'
    )


def test_calls_sort_by_instant_not_by_text():
    starts = [
        "2026-01-01T12:00:00+02",
        "2026-01-01T10:00:00.186Z",
        "2026-01-01 10:00:01",
        "2026-01-01T05:00:02-05:00",
    ]
    run(span_line(), *(span_line("t", "a", f"s{9 - n}", start=starts[n]) for n in (2, 0, 3, 1)))
    assert [call["start"] for call in read_jsonl("out.jsonl")[0]["root"]["calls"]] == starts


def test_each_kind_of_reject_has_its_line_and_cause():
    stats = run((FIXTURES / "damaged.log").read_bytes())
    assert [(r["line"], r["reason"], r["message"].partition(";")[0]) for r in rejects()] == [
        (8, "malformed", "the start is not an ISO 8601 time"),
        (9, "malformed", "the start 2026-02-30T09:00:00.000Z is not a possible time"),
        (12, "malformed", "the times are not followed by exactly three fields"),
        (2, "duplicate", "the same span is at a.log:1"),
        (3, "conflict", "this span id has other content at a.log:1"),
        (5, "conflict", "the trace already has a root at a.log:4"),
        (6, "orphan", "its caller is not in the trace"),
        (10, "orphan", "the trace has no root, a span whose caller is null"),
        (11, "orphan", "the trace has no root, a span whose caller is null"),
    ]
    assert (stats.read, stats.written, stats.traces) == (11, 2, 1)


def test_bytes_that_do_not_decode_name_the_option():
    run(span_line(), span_line("u", service="café").encode("cp1252"))
    [reject] = rejects()
    assert "--encoding" in reject["message"]
    assert "caf\\xe9" in reject["text"]


def test_a_chain_50_000_deep():
    stats = run(*(span_line("t", f"s{n - 1}" if n else "null", f"s{n}") for n in reversed(range(50_000))))
    head = (
        '{"start":"2026-01-01T00:00:00Z","end":"2026-01-01T00:00:00Z","service":"web","span":"s%d","calls":['
    )
    calls = "".join(head % n for n in range(50_000)) + "]}" * 50_000
    assert Path("out.jsonl").read_text() == f'{{"id":"t","root":{calls}}}\n'
    assert stats.mean_depth == 50_000


def test_a_deep_tree_keeps_its_branches():
    spine = [span_line("é", f"s{n - 1}" if n else "null", f"s{n}") for n in range(150)]
    run(*spine, *(span_line("é", f"s{n}", f"{side}{n}") for n in range(150) for side in "az"))
    call = read_jsonl("out.jsonl")[0]["root"]
    for n in range(149):
        assert [child["span"] for child in call["calls"]] == [f"a{n}", f"s{n + 1}", f"z{n}"]
        call = call["calls"][1]


def test_a_root_with_200_000_children():
    run(*(span_line("t", "a", f"s{n * 7919 % 200_000:06d}") for n in range(200_000)), span_line())
    [trace] = read_jsonl("out.jsonl")
    assert [call["span"] for call in trace["root"]["calls"]] == [f"s{n:06d}" for n in range(200_000)]


def test_the_longest_line_is_kept_and_a_longer_one_is_rejected():
    padding = MAX_RECORD_BYTES - len(span_line(service="").rstrip())
    run(span_line("t", service="x" * padding), span_line("u", service="x" * (padding + 1)), "junk\n")
    assert [trace["id"] for trace in read_jsonl("out.jsonl")] == ["t"]
    long, junk = rejects()
    assert (long["line"], long["reason"], len(long["text"]), junk["line"]) == (2, "too_long", 4096, 3)


@pytest.mark.parametrize("filler", ["a->", "-", " ", "\t", "1"])
def test_a_long_malformed_line_takes_no_quadratic_work(filler):
    """A step for each pair of fillers would be over 10^13 steps, or hours. One for each is a fraction of a second."""

    def limit_work():
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    long = filler * 5_000_000
    Path("a.log").write_text(
        span_line() + span_line("u", span=long + "\0") + f"2026-01-01T00:00:00.{long}x\n"
    )
    done = cli("a.log", "-o", "out.jsonl", "--workers", 0, "--stats", "-", preexec_fn=limit_work)
    assert json.loads(done.stdout)["rejected"] == {"malformed": 2}


def test_an_id_with_too_many_records_is_rejected_whole():
    stats = run(span_line("u"), span_line() * (MAX_GROUP_RECORDS + 1), span_line("v"), workers=2)
    assert (stats.traces, stats.rejected) == (2, {"too_long": MAX_GROUP_RECORDS + 1})
    with open("out.jsonl.rejects.jsonl") as file:
        assert json.loads(file.readline())["line"] == 2
