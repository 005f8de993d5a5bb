"""A Dask cluster of two one-thread workers on this machine, beside a local run."""

import json
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks import traces
from benchmarks.bench import STREAMER, Bench, Command, run
from benchmarks.tables import ROWS, schema_file
from tests.clusters import DaskCluster
from tests.databases import MySql, Server


def _watched(cluster: DaskCluster, command: Command) -> tuple[float, float]:
    """The most megabytes that one worker held in memory, and that all held in shuffle files, in an untimed run."""
    memory = disk = 0
    workers = [psutil.Process(worker.pid) for worker in cluster.workers]
    (job := threading.Thread(target=run, args=[command])).start()
    while job.is_alive():
        memory = max(memory, *(worker.memory_info().rss for worker in workers))
        with suppress(FileNotFoundError):
            disk = max(disk, sum(path.stat().st_size for path in cluster.folder.glob("*/*/*/shuffle-*/*")))
        time.sleep(0.02)
    return memory / 1e6, disk / 1e6


def _check(bench: Bench, folder: Path, answer: object) -> None:
    with (bench.work / "out.jsonl").open("wb") as joined:
        for part in json.loads((folder / "manifest.json").read_text())["parts"]:
            joined.write((folder / part["path"]).read_bytes())
    if (found := traces.digest(bench.work / "out.jsonl")) != answer:
        raise SystemExit(f"wrong output from the cluster: {found}, not {answer}")


def _compared(times: dict[str, float]) -> str:
    local, spread = times["local"], times["cluster"]
    return f"local {local:.2f} s, cluster {spread:.2f} s, {spread / local:.2f} times as long"


def overhead(bench: Bench) -> None:
    log, answer = bench.workload("traces", traces.LINES, ".log")
    large, large_answer = bench.workload("traces", 10 * traces.LINES, ".log")
    folder = bench.work / "parts"

    def clear() -> None:
        shutil.rmtree(folder, ignore_errors=True)

    for name, path, right, runs in [
        ("shuffled", traces.reordered(log)["shuffled"], answer, bench.runs),
        ("as logged", log, answer, bench.runs),
        ("ten times the lines, as logged", large, large_answer, min(3, bench.runs)),
    ]:
        with tempfile.TemporaryDirectory(dir=bench.work) as home, DaskCluster(home) as cluster:
            local = [STREAMER, "-q", path, "-o", f"{folder}/"]
            spread = [*local, "--cluster", cluster.address]
            times = bench.seconds({"local": local, "cluster": spread}, clear, runs)
            memory, disk = _watched(cluster, spread)
        _check(bench, folder, right)
        print(
            f"{name}: {_compared(times)}; {memory:.0f} MB in a worker, "
            f"{disk:.0f} MB shuffled of {path.stat().st_size / 1e6:.0f} MB read; digest right"
        )
    clear()


def _eighths(path: Path) -> Path:
    """The CSV file as a folder of eight."""
    if not (folder := path.with_suffix(".eighths")).exists():
        header, *rows = path.read_bytes().splitlines(keepends=True)
        folder.mkdir()
        for index in range(8):
            own = rows[len(rows) * index // 8 : len(rows) * (index + 1) // 8]
            (folder / f"{index}.csv").write_bytes(header + b"".join(own))
    return folder


def tables(bench: Bench) -> None:
    rows, rows_answer = bench.workload("employees", ROWS, ".csv")
    log, _ = bench.workload("traces", traces.LINES // 10, ".log")
    folder, stats = bench.work / "parts", bench.work / "stats.json"
    csv = ["csv", _eighths(rows), "--table", "t", "--schema", schema_file(bench, keyed=True)]
    with tempfile.TemporaryDirectory() as home, DaskCluster(home) as cluster, ExitStack() as cleanup:
        server = Server(home, options=[])
        cleanup.callback(server.stop)
        database = MySql(server.url, "bench")

        def clear() -> None:
            shutil.rmtree(folder, ignore_errors=True)
            for table in database.tables():
                database.sql(f"DROP TABLE {table}")

        for name, job, right in [
            ("CSV with one key to a folder", [*csv, "-o", f"{folder}/"], rows_answer["loaded"]),
            ("CSV with one key to MariaDB", [*csv, "-o", database.url], rows_answer["loaded"]),
            ("traces to MariaDB", [log, "-o", database.url], log.read_bytes().count(b"\n")),
        ]:
            local = [STREAMER, *job, "-q", "--stats", stats, "--rejects", bench.work / "rejects.jsonl"]
            spread = [*local, "--cluster", cluster.address]
            times = bench.seconds({"local": local, "cluster": spread}, clear, min(3, bench.runs))
            if (written := json.loads(stats.read_text())["written"]) != right:
                raise SystemExit(f"the cluster wrote {written} records, not {right}")
            print(f"{name}: {_compared(times)}; {written:,} records, count right")
        clear()
