"""Kills the daemon with SIGKILL under load and rotation, with a job for each kind of sink."""

import argparse
import gzip
import json
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.bench import STREAMER, Bench
from benchmarks.traces import digest
from tests.databases import MySql, Server, Sqlite
from tests.running import wait_for

LOG = Path("logs/app.log")


def write_and_rotate(lines: list[bytes], progress: threading.Semaphore, steps: int) -> None:
    rng, size = random.Random(1), -(-len(lines) // (10 * steps))
    for number, first in enumerate(range(0, len(lines), size)):
        if number % 10 == 0:
            progress.acquire()
        data = b"".join(lines[first : first + size])
        cut = rng.randrange(len(data))
        for part in (data[:cut], data[cut:]):
            with LOG.open("ab") as file:
                file.write(part)
            time.sleep(0.03)
        if rng.random() < 0.05:
            old = Path(f"{LOG}.{number}")
            if rng.random() < 0.5:
                LOG.rename(old)
            else:
                shutil.copy(LOG, old)
                os.truncate(LOG, 0)
            if rng.random() < 0.5:
                Path(f"{old}.gz").write_bytes(gzip.compress(old.read_bytes(), 1))
                old.unlink()


def soak(bench: Bench, kills: int, server: Server) -> None:
    log, answer = bench.workload("traces", 1000 * kills, ".log")
    mysql, sqlite, rng = MySql(server.url, "soak"), Sqlite(), random.Random(2)
    outputs = {"file": "out.jsonl", "folder": "out/", "sqlite": sqlite.url, "mysql": mysql.url}
    job = '[jobs.{0}]\ninput = "logs"\noutput = "{1}"\nstate = "state/{0}"\n'
    job += 'follow = true\nwait = "8s"\nbuffer-size = 200\n'
    Path("streamer.toml").write_text("".join(job.format(*output) for output in outputs.items()))
    LOG.parent.mkdir()
    progress = threading.Semaphore(0)
    writer = threading.Thread(
        target=write_and_rotate, args=(log.read_bytes().splitlines(True), progress, kills), daemon=True
    )
    writer.start()
    with open("tailed.jsonl", "wb") as tailed:
        tail = subprocess.Popen(
            ["tail", "-F", "-n", "+1", "out.jsonl"], stdout=tailed, stderr=subprocess.DEVNULL
        )
    command, restarts = [STREAMER, "run", "--log-level", "error"], 0
    try:
        for kill in range(kills):
            progress.release()
            with subprocess.Popen(command) as process:
                time.sleep(rng.uniform(0.35, 1.0))
                if kill % 25 == 12:
                    server.stop()
                    server.start()
                    restarts += 1
                    time.sleep(rng.uniform(0, 0.5))
                if process.poll() is not None:
                    raise SystemExit("the daemon stopped by itself")
                process.kill()
        writer.join()

        def trees() -> dict[str, bytes]:
            found = {"file": Path("out.jsonl").read_bytes(), "tail -F": Path("tailed.jsonl").read_bytes()}
            found["folder"] = b"".join(path.read_bytes() for path in Path("out").glob("[0-9]*.jsonl"))
            for name, database in (("sqlite", sqlite), ("mysql", mysql)):
                found[name] = "".join(
                    f"{tree}\n" for (tree,) in database.sql("SELECT tree FROM traces")
                ).encode()
            return found

        with subprocess.Popen(command) as process:
            try:
                wait_for(
                    lambda: (
                        time.sleep(2)
                        or all(data.count(b"\n") >= answer["traces"] for data in trees().values())
                    ),
                    90,
                )
            finally:
                process.terminate()
    finally:
        tail.kill()
    for name, data in trees().items():
        Path("check.jsonl").write_bytes(data)
        if (found := digest(Path("check.jsonl"))) != answer:
            raise SystemExit(f"{name} has {found}, not {answer}")
    spans = {database.sql("SELECT COUNT(*) FROM spans")[0][0] for database in (sqlite, mysql)}
    if spans != {answer["spans"]} or list(Path().glob("*rejects*")):
        raise SystemExit("there are rejects, or the spans are wrong")
    print(f"{kills} kills, {restarts} server restarts: all four sinks and tail -F have {json.dumps(answer)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    args = parser.parse_args()
    folder = tempfile.mkdtemp(prefix="streamer-soak-")
    print(f"working in {folder}, which is kept if the soak fails")
    bench, server = Bench(Path(folder), 1), Server(folder, options=[])
    os.chdir(folder)
    try:
        soak(bench, args.kills, server)
    finally:
        server.stop()
    shutil.rmtree(folder)
