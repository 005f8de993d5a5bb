"""Runs the named benchmarks, or all of them, and prints their figures."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import answers, archives, cluster, daemon, dashboard, tables, traces, wide
from benchmarks.bench import Bench

SUITES = {
    "wide": wide.wide,
    "traces": traces.orders,
    "answers": answers.answers,
    "serial": traces.serial,
    "scale": traces.scale,
    "startup": traces.startup,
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
parser.add_argument("--runs", type=int, default=3, help="timed runs of each command")
parser.add_argument("--seed", type=int, default=1, help="for the shapes of wide's inputs")
parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000], help="records, for wide")
parser.add_argument("--alone", action="store_true", help="run wide without its peers")
parser.add_argument("--only", default="", help="a pattern for the names of wide's cases")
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
    SUITES[name](Bench(args.work.resolve(), args.runs, args.seed, args.sizes, args.only, args.alone))
