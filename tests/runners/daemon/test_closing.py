import random
from pathlib import Path

import pytest

from streamer.runners.daemon import open_traces as groups
from streamer.runners.daemon import traces
from tests import model
from tests.runners.daemon.driving import append, daemon, ids, line
from tests.running import read_jsonl, rejected

pytestmark = pytest.mark.anyio


def ticks(path, seconds):
    """Moves a file's clock, with lines that never make a tree."""
    append(path, *(line(f"tick-{path}", seconds, "none", f"{seconds}-{n}") for n in range(101)))


async def test_a_trace_waits_for_every_clock_that_is_not_idle():
    append("logs/a", line("t"))
    ticks("logs/a", 100)
    ticks("logs/b", 29)
    async with daemon() as running:
        await running.catch_up()
        assert ids() == []
        append("logs/b", line("t", 20, "a", "b"))
        ticks("logs/b", 49)
        await running.catch_up()
        assert ids() == []
        ticks("logs/b", 51)
        await running.catch_up()
    assert [len(trace["root"]["calls"]) for trace in read_jsonl("out.jsonl")] == [1]


async def test_quiet_expiry_lateness_and_forgetting(caplog):
    append("logs/a", line("t"), line("u", 0, "gone", "b"))
    async with daemon() as running:
        await running.catch_up(29)
    async with daemon() as running:  # Downtime does not count.
        await running.catch_up()
        assert ids() == []
        await running.catch_up(31)
        assert (ids(), rejected()) == (["t"], [])
    append("logs/a", line("t", 0, "a", "b"))
    async with daemon() as running:
        await running.catch_up(610)
        assert rejected() == [(2, "orphan"), (3, "late")]
        assert "--wait 60s" in caplog.text
        append("logs/a", line("t"))
        await running.catch_up(31)
    assert ids() == ["t", "t"]


async def test_one_wild_date_closes_nothing_else():
    year = 365 * 86400
    append("logs/a", line("t"), line("u", 0, "a", "b"), line("v"), line("wild", year))
    async with daemon() as running:
        await running.catch_up(31)
        append("logs/b", line("wilder", year))
        await running.catch_up()
        append("logs/a", line("u"))
        await running.catch_up(31)
    assert (ids(), rejected()) == (["t", "u", "v", "wild", "wilder"], [])


async def test_an_id_that_never_stops_is_bounded(monkeypatch):
    for module in (groups, traces):
        monkeypatch.setattr(module, "MAX_GROUP_RECORDS", 50)
    async with daemon(buffer_size=5) as running:
        for n in range(70):
            append("logs/a", line("t", n, "a", f"s{n}"))
            await running.round(1)
            assert running.follower._groups._held <= 5
        assert running.status.open_traces == 0
    assert [reason for _, reason in rejected()] == ["too_long"] * 51 + ["late"] * 19


@pytest.mark.parametrize("buffer_size", [1, 100_000])
async def test_a_backlog_of_hours_in_a_file_per_service(buffer_size):
    rng, spans = random.Random(1), []
    for n in range(1500):
        spans.append((n * 10 + 5, rng.choice("abc"), line(f"t{n}", n * 10 + 5)))
        spans += [
            (n * 10 + k, rng.choice("abcccccccd"), line(f"t{n}", n * 10 + k, "a", f"s{k}")) for k in range(3)
        ]
    for _, service, text in sorted(spans):
        append(f"logs/{service}", text)
    most_open = 0
    async with daemon(chunk_size=4000, buffer_size=buffer_size) as running:
        while await running.round(0):
            most_open = max(most_open, running.status.open_traces)
        await running.catch_up(31)
    trees, _ = model.expected({path: path.read_bytes() for path in Path("logs").iterdir()})
    assert (sorted(Path("out.jsonl").read_bytes().splitlines()), rejected()) == (trees, [])
    assert most_open < 1300
