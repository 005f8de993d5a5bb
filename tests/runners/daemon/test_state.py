import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, TracesJob
from streamer.runners.daemon.state import state_folder
from tests.runners.daemon.driving import append, daemon, ids, line
from tests.running import FIXTURES, read_jsonl, rejected, run_traces

pytestmark = pytest.mark.anyio


def sql(script):
    with closing(sqlite3.connect("state/state.db")) as connection:
        connection.executescript(script)


async def start(**options):
    async with daemon(**options) as running:
        await running.catch_up(31)


async def test_state_of_format_1_opens_whole():
    """The fixture has a written id, an evicted and a buffered trace, a cut line, and a batch to write."""
    os.mkdir("state")
    sql((FIXTURES / "state-1.sql").read_text())
    append(
        "logs/a",
        (FIXTURES / "state-1.log").read_text(),
        "f\n",
        line("done", 0, "a", "b"),
        line("evicted", 100),
    )
    async with daemon(output="-") as running:
        await running.catch_up()
        assert (running.status.read, running.status.open_traces) == (3, 3)
        [[first, _], *others] = sorted(
            running.follower._open_traces.take_due(None, 1e9, 0, len), key=len, reverse=True
        )
    assert first.data.decode() == line("evicted", 100, "a", "b")
    assert sorted(group[0].data.decode() for group in others) == [
        line("buffered", 100),
        line("cut", 100, span="def"),
    ]
    assert rejected("source", "line", "reason") == [("logs/a", 4, "malformed"), ("logs/a", 6, "late")]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: sql("PRAGMA user_version = 5"), "newer streamer"),
        (lambda: sql("UPDATE tracks SET mark = x'00'"), "damaged"),
        (lambda: sql("DROP TABLE closed"), "damaged"),
        (lambda: os.truncate("state/state.db", 0), "damaged"),
        (lambda: os.truncate("state/state.db", 9000), "damaged"),
        (lambda: Path("state/state.db").write_bytes(b"x" * 9000), "damaged"),
    ],
)
async def test_bad_state_is_refused_and_kept(spoil, message):
    append("logs/a", line("t"))
    await start()
    spoil()
    for _ in range(2):
        with pytest.raises(StreamerError, match=message):
            await start()
    assert ids() == ["t"]


async def test_state_and_output_have_one_owner():
    async with daemon():
        with pytest.raises(StreamerError, match="another job is using the state"):
            await start()
        with pytest.raises(StreamerError, match="another daemon is writing"):
            await start(state="other")
    for options in ({"output": "else.jsonl"}, {"kind": CsvJob}):
        with pytest.raises(StreamerError, match="belongs to another job"):
            await start(**options)


def test_a_one_shot_run_never_replaces_a_followed_file():
    import fcntl

    with open("out.jsonl", "w") as file, pytest.raises(UsageError, match="a daemon is writing"):
        fcntl.flock(file, fcntl.LOCK_EX)
        run_traces(FIXTURES / "shop.log", force=True)


@pytest.mark.parametrize("output", ["out.jsonl", "out/", "out.db"])
async def test_new_state_needs_a_policy_for_old_records(output):
    def records():
        if output == "out.db":
            with closing(sqlite3.connect(output)) as connection:
                return [id for (id,) in connection.execute("SELECT id FROM traces ORDER BY id")]
        return [
            trace["id"]
            for path in [*sorted(Path().glob("out/*.jsonl")), "out.jsonl"]
            for trace in read_jsonl(path)
        ]

    for name in "abc":
        append(f"{name}.log", line(name))
    await start(input="a.log", output=output, segment_age=0)
    with pytest.raises(StreamerError, match="--if-exists"):
        await start(input="b.log", output=output, state="2")
    await start(input="b.log", output=output, state="2", if_exists="append", segment_age=0)
    assert records() == ["a", "b"]
    for _ in range(2):
        await start(input="c.log", output=output, state="3", if_exists="replace", segment_age=0)
        assert records() == ["c"]


def test_the_default_folder_is_named_for_the_output_alone():
    one, two = (
        state_folder(TracesJob(input=name, output=f"mysql://me:{name}@host/db")) for name in ("hunter2", "x")
    )
    assert one == two != state_folder(TracesJob(output="mysql://me@host/other"))
    assert one.startswith(os.environ["XDG_STATE_HOME"] + "/streamer/mysql-host-db-")


async def test_state_does_not_grow():
    rows = []
    async with daemon(input=".", exclude="*.keep", buffer_size=20) as running:
        for day in range(12):
            append(
                f"{day}.log", *(line(f"{day}-{n}", day * 9999, "null" if n % 2 else "x") for n in range(50))
            )
            await running.catch_up(700)
            os.unlink(f"{day}.log")
            await running.catch_up(700)
            rows.append(sum(1 for _ in running.follower.state._connection.iterdump()))
    assert rows[-1] == rows[5]
    assert len(ids()) == 12 * 25


async def test_a_folder_of_segments_takes_one_daemon_at_a_time():
    append("logs/a.csv", "x\n1\n")
    rows = {"kind": CsvJob, "output": "out/", "settle": 0}
    async with daemon(output="out/"), daemon(**rows, state="a", table="a") as first:
        await first.catch_up()
        with pytest.raises(StreamerError, match="another daemon is writing segments in out/;"):
            async with daemon(output="out/", state="other"):
                pass
        async with daemon(**rows, state="b", table="b") as second:
            await second.catch_up()
        with pytest.raises(StreamerError, match="another daemon is writing segments in out/a;"):
            async with daemon(**rows, state="c", table="a", if_exists="append") as third:
                await third.catch_up()


async def test_daemons_that_take_turns_in_a_folder_overwrite_nothing():
    for turn, name in enumerate("abab"):
        append(f"{name}/log", line(f"t{turn}"))
        options = {"input": name, "state": f"state-{name}", "if_exists": "append", "segment_age": 0}
        async with daemon(output="out/", **options) as running:
            await running.catch_up(60)
    assert [read_jsonl(path)[0]["id"] for path in sorted(Path("out").iterdir())] == ["t0", "t1", "t2", "t3"]


async def test_a_claim_that_a_crash_has_left_is_cleared():
    append("logs/a.log", line("t"))
    append("out/.claims.0123456789abcdef", "\0")
    async with daemon(output="out/", segment_age=0) as running:
        await running.catch_up(60)
    assert os.listdir("out") == ["000000001.jsonl"]
