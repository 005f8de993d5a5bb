"""`show` beside grep and `summary` beside DuckDB, on the outputs of the trace workload."""

import json
import shutil
from pathlib import Path

import duckdb

from benchmarks import peers
from benchmarks.bench import STREAMER, Bench, peak_megabytes, run
from benchmarks.traces import LINES

# From a table `calls`. It takes children's times as they are, without clipping them or joining those that overlap.
_SUMMARY = """
COPY (SELECT service, name, count(*) AS calls, count_if(error) AS errors,
    quantile_disc(duration, [0.5, 0.95, 0.99]) AS p, sum(own) AS own FROM calls GROUP BY ALL) TO '{0}/services.json';
COPY (SELECT caller, service, count(*) AS calls FROM calls WHERE caller IS NOT NULL GROUP BY ALL) TO '{0}/edges.json';
COPY (SELECT id, duration FROM calls WHERE caller IS NULL ORDER BY duration DESC LIMIT 10) TO '{0}/slowest.json';
COPY (SELECT DISTINCT id FROM calls WHERE error LIMIT 10) TO '{0}/failed.json'"""


def _calls_of_trees(path: Path, depth: int) -> str:
    """DuckDB is told the depth, so that it reads typed columns, which is its fastest way."""
    fields = 'start TIMESTAMP, "end" TIMESTAMP, service VARCHAR, name VARCHAR, error BOOLEAN'
    type = f"STRUCT({fields})"
    for _ in range(depth):
        type = f"STRUCT({fields}, calls {type}[])"
    trees = f"read_json('{path}', format = 'newline_delimited', columns = {{id: 'VARCHAR', root: '{type}'}})"
    length = "epoch_us({0}.end) - epoch_us({0}.start)".format
    levels = [f"l0 AS MATERIALIZED (SELECT id, NULL::VARCHAR AS caller, root AS c FROM {trees})"]
    levels += [
        f"l{at} AS MATERIALIZED (SELECT id, c.service AS caller, unnest(c.calls) AS c FROM l{at - 1})"
        for at in range(1, depth)
    ]
    own = f"duration - coalesce(list_sum([{length('x')} FOR x IN c.calls]), 0)"
    rows = (
        f"SELECT id, caller, c.service, c.name, c.error, {length('c')} AS duration, {own} AS own FROM l{at}"
        for at in range(depth)
    )
    return f"CREATE TABLE calls AS WITH {', '.join(levels)} {' UNION ALL '.join(rows)};"


def _calls_of_spans(path: Path) -> str:
    return f"""CREATE TABLE calls AS
    WITH below AS (SELECT trace_id, parent_id, sum(duration_us) AS total FROM '{path}' GROUP BY ALL)
    SELECT s.trace_id AS id, p.service AS caller, s.service, s.name, s.error, s.duration_us AS duration,
        s.duration_us - coalesce(b.total, 0) AS own FROM '{path}' s
    LEFT JOIN '{path}' p ON p.trace_id = s.trace_id AND p.span_id = s.parent_id
    LEFT JOIN below b ON b.trace_id = s.trace_id AND b.parent_id = s.span_id;"""


def _check(ours: dict[str, list[dict[str, int]]], folder: Path) -> None:
    def theirs(name: str) -> list[dict[str, object]]:
        return list(map(json.loads, (folder / f"{name}.json").read_text().splitlines()))

    services = {own["service"]: own for own in theirs("services")}
    is_right = len(services) == len(ours["services"]) and all(
        (own["calls"], own["errors"]) == (other["calls"], other["errors"] or 0)
        and all(
            abs(own[f"p{p}_us"] - exact) <= 0.01 * exact
            for p, exact in zip((50, 95, 99), other["p"], strict=True)
        )
        for own in ours["services"]
        for other in [services[own["service"]]]
    )
    edges = [
        {(own["caller"], own["service"], own["calls"]) for own in each}
        for each in (ours["edges"], theirs("edges"))
    ]
    if not is_right or edges[0] != edges[1]:
        raise SystemExit("the summary differs from DuckDB's")


def answers(bench: Bench) -> None:
    log, _ = bench.workload("traces", LINES, ".log")
    shutil.rmtree(out := bench.work / "answers", ignore_errors=True)
    out.mkdir()
    outputs = {
        "JSON Lines": out / "t.jsonl",
        "Parquet in `DIR/`": out / "t",
        "One Parquet file": out / "t.parquet",
    }
    outputs |= {"SQLite": out / "t.db"}
    for name, path in outputs.items():
        run([STREAMER, "-q", log, "-o", *([f"{path}/", "--to", "parquet"] if "DIR" in name else [path])])
    [(depth, id)] = duckdb.sql(
        f"SELECT max(depth), quantile_disc(id, 0.5) FROM '{out}/t/traces.parquet'"
    ).fetchall()
    spans = _calls_of_spans(out / "t/spans.parquet")
    tables = {
        "JSON Lines": _calls_of_trees(out / "t.jsonl", depth),
        "Parquet in `DIR/`": spans,
        "One Parquet file": spans,
    }
    print("| Input | `grep -F`, s | `show`, s | MB | DuckDB, s | `summary`, s | MB |")
    for name, path in (outputs | {"The log": log}).items():
        commands = {"show": [STREAMER, "show", id, path], "summary": [STREAMER, "summary", "--json", path]}
        memory = {command: peak_megabytes(own) for command, own in commands.items()}
        commands |= {"grep": ["grep", "-F", id, path]} if path.suffix in (".jsonl", ".log") else {}
        commands |= {"duckdb": peers.duckdb(tables[name] + _SUMMARY.format(out))} if name in tables else {}
        times = {command: f"{own:.2f}" for command, own in bench.seconds(commands, lambda: None).items()}
        _check(json.loads(run(commands["summary"])), out)
        cells = [
            f"{times.get(peer, '')} | {times[own]} | {memory[own]:.0f}"
            for peer, own in (("grep", "show"), ("duckdb", "summary"))
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
