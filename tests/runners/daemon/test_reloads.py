"""Whole files that keep a table current."""

import gzip
import os
import time
from pathlib import Path

import pytest

from streamer.errors import UsageError
from streamer.job import CsvJob
from streamer.runners.daemon import reloads, state
from tests.databases import Sqlite
from tests.runners.daemon.driving import append, daemon
from tests.runners.daemon.test_crashes import CrashError
from tests.running import read_jsonl, rejected

pytestmark = pytest.mark.anyio
REPLACE = {"kind": CsvJob, "output": "out/", "if_exists": "replace"}


async def settle(running):
    await running.catch_up(2)
    await running.catch_up(31)


@pytest.mark.parametrize("keeps_plain", [False, True])
async def test_a_newer_export_is_loaded_though_it_is_compressed(keeps_plain):
    append("logs/people.csv", "day\nmon\n")
    async with daemon(**REPLACE) as running:
        await settle(running)
        if not keeps_plain:
            os.unlink("logs/people.csv")
        append("logs/people.csv.gz", gzip.compress(b"day\ntue\n"))
        await settle(running)
    assert read_jsonl("out/people.jsonl") == [{"day": "tue"}]


@pytest.mark.parametrize("policy", ["replace", "update"])
@pytest.mark.parametrize(("newer", "older", "age"), [("b", "a", 3600), ("t-2026-03-02", "t-2026-03-01", -1)])
async def test_a_late_older_export_overwrites_nothing(newer, older, age, policy, caplog):
    append(f"logs/{newer}.csv", "id,v\n1,new\n")
    async with daemon(CsvJob, output=Sqlite.url, table="t", key="id", if_exists=policy) as running:
        await settle(running)
        append(f"logs/{older}.csv", "id,v\n1,old\n2,old\n")
        os.utime(f"logs/{older}.csv", (time.time() - age,) * 2)
        await settle(running)
    assert Sqlite().sql("SELECT * FROM t") == [("1", "new"), *[("2", "old")] * (policy == "update")]
    assert f"is older than logs/{newer}.csv" in caplog.text


async def test_several_tables_cannot_replace_one_file():
    with pytest.raises(UsageError, match="several tables"):
        async with daemon(CsvJob, input="t?.csv", if_exists="replace"):
            pass


@pytest.mark.parametrize("max_rejects", [None, 1])
@pytest.mark.parametrize("fatal", range(1, 9))
async def test_rejects_are_passed_on_once(fatal, max_rejects, monkeypatch):
    commits, real = iter(range(1, 999)), state.State.commit

    def commit(self):
        real(self)
        if next(commits) == fatal:
            raise CrashError

    monkeypatch.setattr(reloads, "_REJECTS_BYTES", 1)
    monkeypatch.setattr(state.State, "commit", commit)
    append("logs/t.csv", "id\n1\n1\n1\n1\n")
    for _ in range(3):
        try:
            async with daemon(**REPLACE, key="id", max_rejects=max_rejects) as running:
                await settle(running)
        except CrashError:
            continue
    assert rejected("line") == [(3,), (4,), (5,)]
    assert Path("out/t.jsonl").exists() == (max_rejects is None)
