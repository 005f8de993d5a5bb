"""A Dask cluster of two one-thread workers on this machine, beside a local run."""

import json
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import traces
from benchmarks.bench import STREAMER, Bench, Command, run
from tests.clusters import DaskCluster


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
    if (found := traces.digest(bench, bench.work / "out.jsonl")) != answer:
        raise SystemExit(f"wrong output from the cluster: {found}, not {answer}")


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
            f"{name}: local {times['local']:.2f} s, cluster {times['cluster']:.2f} s, "
            f"{times['cluster'] / times['local']:.2f} times as long; {memory:.0f} MB in a worker, "
            f"{disk:.0f} MB shuffled of {path.stat().st_size / 1e6:.0f} MB read; digest right"
        )
    clear()
