"""Runs the named benchmarks, or all of them, and prints their figures."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import archives, cluster, daemon, dashboard, tables, traces
from benchmarks.bench import Bench

SUITES = {
    "traces": traces.orders,
    "serial": traces.serial,
    "json": traces.json_logs,
    "scale": traces.scale,
    "startup": traces.startup,
    "mysql": tables.mysql,
    "parquet": tables.parquet,
    "csv-memory": tables.memory,
    "feed": archives.feed,
    "http": archives.http,
    "huge-member": archives.huge_member,
    "backlog": daemon.backlog,
    "latency": daemon.latency,
    "idle": daemon.idle,
    "flat": daemon.flat,
    "cluster": cluster.overhead,
    "cluster-tables": cluster.tables,
    "dashboard": dashboard.overhead,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
parser.add_argument("--runs", type=int, default=5, help="timed runs of each command")
parser.add_argument(
    "--work",
    type=Path,
    default=Path(tempfile.gettempdir()) / "streamer-bench",
    help="where workloads are made and kept (30 GB)",
)
args = parser.parse_args()
if unknown := set(args.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
args.work.mkdir(parents=True, exist_ok=True)
for name in args.suites or SUITES:
    print(f"\n## {name}", flush=True)
    SUITES[name](Bench(args.work.resolve(), args.runs))
