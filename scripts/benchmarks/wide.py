"""Times every format, output and interface beside its peer, and checks the output.

A *peer* is what a user would run in streamer's place. Each `Case` is a row of the table that is printed.
"""

import json
import math
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks import peers, producers, shapes
from benchmarks.bench import REFERENCE, STREAMER, WORKLOADS, Bench, Command, peak_megabytes, run
from tests.databases import MySql, Postgres, PostgresServer, Server

_WAIT = 2  # a daemon's --wait, in seconds
_PRODUCED = "Log of "  # starts the name of each case of a producer's log
_ITER_ROWS = """import sys, streamer
batches = streamer.iter_rows(streamer.CsvJob(input=sys.argv[1]))
print(sum(int(row["qty"]) for batch in batches for row in batch.rows), file=open(sys.argv[2], "w"))"""
_DICT_READER = """import csv, sys
rows = csv.DictReader(open(sys.argv[1], newline="", encoding="utf-8"), delimiter=sys.argv[2])
sum(int(row["qty"]) for row in rows)"""


class Case(NamedTuple):
    name: str
    peer: str
    ours: Command
    theirs: Command
    is_right: Callable[[], bool]  # checks the output that ours has left
    reset: Callable[[], object] = lambda: None  # is called before each run
    lines: int = 0  # For a daemon, which is timed until it has written so many, less its wait.


def _has_lines(path: Path, count: int) -> Callable[[], bool]:
    return lambda: int(run(["wc", "-l", path]).split()[0]) == count


def _log_cases(bench: Bench, size: int, out: Path) -> Iterator[Case]:
    jsonl, database, state = out / "out.jsonl", out / "out.db", out / "state"
    plain, answer = bench.workload("traces", size, ".log")

    has_lines = partial(_has_lines, jsonl)

    def has_spans() -> bool:
        with closing(sqlite3.connect(database)) as connection:
            counts = "SELECT (SELECT count(*) FROM traces), (SELECT count(*) FROM spans)"
            return bool(connection.execute(counts).fetchone() == (answer["traces"], size))

    yield Case(
        "Five-field log",
        "`reference.py`",
        [STREAMER, "-q", plain, "-o", jsonl],
        [*REFERENCE, jsonl, plain],
        lambda: json.loads(run([*WORKLOADS, "digest", jsonl])) == answer,
    )
    yield Case(
        "Traces to SQLite",
        "`sqlite3 .import`",
        [STREAMER, "-q", plain, "-o", database],
        peers.sqlite_traces(plain, database),
        has_spans,
    )
    yield Case(
        "Traces to OTLP",
        "DuckDB",
        [STREAMER, "-q", plain, "-o", jsonl, "--emit", "otlp"],
        peers.duckdb_otlp(plain, jsonl),
        has_lines(answer["traces"]),
    )

    log = shapes.log(bench.work, size, bench.seed)
    keep = [f"--keep={key}" for key in log.other_keys[-2:]]
    as_json, is_whole = [STREAMER, "-q", log.path, "-o", jsonl], has_lines(log.traces)
    yield Case(
        "JSON log with two `--keep`", "DuckDB", [*as_json, *keep], peers.duckdb_traces(log, jsonl), is_whole
    )
    events, counts = bench.workload("events", size, ".log")
    for name, path, check in (
        ("logfmt", log.path.with_suffix(".logfmt"), is_whole),
        ("JSON in CRI", log.path.with_suffix(".cri"), is_whole),
        ("Text events", events, has_lines(counts["traces"])),
    ):
        yield Case(name, "our JSON", [STREAMER, "-q", path, "-o", jsonl], as_json, check)

    def has_events() -> bool:
        with closing(sqlite3.connect(database)) as connection:
            cursor = connection.execute("SELECT (SELECT count(*) FROM traces), (SELECT count(*) FROM events)")
            return bool(cursor.fetchone() == (counts["traces"], size))

    reading_events = [STREAMER, "-q", events, "-o"]
    yield Case(
        "Text events to SQLite",
        "our run to JSON",
        [*reading_events, database],
        [*reading_events, jsonl],
        has_events,
    )
    following = ["--follow", "--wait", f"{_WAIT}s", "--state", state]
    theirs = peers.syslog_ng(log.path, log.trace_key, log.other_keys, jsonl, state, _WAIT)
    yield Case(
        "Daemon on a JSON backlog",
        "syslog-ng",
        [*as_json, *following],
        theirs,
        is_whole,
        state.mkdir,
        log.traces,
    )


def _producer_cases(bench: Bench, size: int, out: Path) -> Iterator[Case]:
    """Yields a case for each producer's log.

    Each log has 200 bytes for each record of the size, and is made only if its case is wanted.
    """
    jsonl, state = out / "out.jsonl", out / "state"
    for producer in producers.PRODUCERS:
        name, followed = f"{_PRODUCED}{producer.name}", f"Daemon on a backlog of {producer.name}"
        is_followed = producer.name == "pino" and re.search(bench.only, followed)
        if not (re.search(bench.only, name) or is_followed):
            continue
        log = producers.produced_log(bench.work, producer, 200 * size, bench.seed)
        ours = [STREAMER, "-q", log.path, *producer.options, "-o", jsonl]
        is_whole = _has_lines(jsonl, log.traces)
        yield Case(
            name, "DuckDB", ours, peers.duckdb(producers.grouping_sql(producer, log.path, jsonl)), is_whole
        )
        if is_followed:
            keys = ["level", "time", "req.method", "req.url", "res.statusCode", "responseTime", "msg"]
            theirs = peers.syslog_ng(log.path, "req.id", keys, jsonl, state, _WAIT)
            ours += ["--follow", "--wait", f"{_WAIT}s", "--state", state]
            yield Case(followed, "syslog-ng", ours, theirs, is_whole, state.mkdir, log.traces)


def _verifying(
    name: str, load: Command, output: Command, kept: Command, reset: Callable[[], object] = list
) -> Case:
    """Makes a case of `verify`, whose peer is a `load` with the last arguments `output`. It checks one with `kept`."""
    has_loaded = False

    def prepare() -> None:
        nonlocal has_loaded
        if not has_loaded:
            run([*load, *kept, "--if-exists", "replace", "--force"])
        has_loaded = True
        reset()

    verify = [
        STREAMER,
        "verify",
        *load[2:],
        *kept,
    ]  # It exits with 1, which stops the suite, if any row differs.
    return Case(f"`verify` of {name}", "our load", verify, [*load, *output], lambda: True, prepare)


def _file_cases(bench: Bench, table: shapes.Table, out: Path) -> Iterator[Case]:
    jsonl, parquet, source = out / "out.jsonl", out / "out.parquet", peers.duckdb_source(table)
    typed = ["csv", "-q", "--schema", table.schema]

    def has_totals(rows: str, wanted: tuple[int, ...] = (table.rows, table.qty)) -> Callable[[], bool]:
        """Makes a check of the number of these rows and, if `wanted` has it, the sum of their `qty`."""
        return lambda: (
            duckdb.sql(f"SELECT count(*), sum(qty::INT) FROM {rows}").fetchall()[0][: len(wanted)] == wanted
        )

    def copy(query: str) -> Command:
        return peers.duckdb(f"COPY ({query}) TO '{jsonl}' (FORMAT json)")

    is_whole = has_totals(f"read_json('{jsonl}')")
    ours = [STREAMER, *typed, table.path, "-o"]
    yield Case("Typed CSV to JSON", "DuckDB", [*ours, jsonl], copy(f"FROM {source}"), is_whole)
    exact = peers.duckdb_source(table, number="DECIMAL(38,18)")
    theirs = peers.duckdb(f"COPY (FROM {exact}) TO '{parquet}' (FORMAT parquet)")
    yield Case("Typed CSV to Parquet", "DuckDB", [*ours, parquet], theirs, has_totals(f"'{parquet}'"))
    for name, path in (("JSON", jsonl), ("Parquet", parquet)):
        yield _verifying(name, ours, [path], [bench.work / f"verified{path.suffix}"])
    yield Case(
        "`streamer schema`",
        "DuckDB",
        ["sh", "-c", f'exec "$@" >{jsonl}', "sh", STREAMER, "schema", "-q", table.path],
        peers.duckdb(f"CREATE TABLE t AS FROM sniff_csv('{table.path}', sample_size = -1)"),
        lambda: (
            {field["name"]: field["type"] for field in json.loads(jsonl.read_text())["fields"]} == table.types
        ),
    )
    measurements = shapes.measurements(table)
    yield Case(
        "17-digit floats to Parquet, with `--infer`",
        "DuckDB",
        [STREAMER, "csv", "-q", "--infer", measurements, "-o", parquet],
        peers.duckdb(f"COPY (FROM read_csv('{measurements}')) TO '{parquet}' (FORMAT parquet)"),
        lambda: duckdb.sql(f"FROM read_csv('{measurements}') EXCEPT FROM '{parquet}'").fetchall() == [],
    )
    folder = shapes.pieces(table, 100)
    yield Case(
        "Files of 100 rows (a fifth of the records)",
        "DuckDB",
        [STREAMER, *typed, folder, "--table", "t", "-o", jsonl],
        copy(f"FROM {peers.duckdb_source(table, folder / '*.csv')}"),
        has_totals(f"read_json('{jsonl}')", (table.rows // 5,)),
    )
    yield Case(
        "`--group-by`",
        "DuckDB",
        [*ours, jsonl, "--group-by", "shop"],
        copy(f"SELECT shop AS id, list(t ORDER BY t.id) AS rows FROM {source} t GROUP BY shop"),
        has_totals(
            f"(SELECT unnest(rows).qty AS qty FROM read_json('{jsonl}', columns = {{rows: 'STRUCT(qty INT)[]'}}))"
        ),
    )
    yield Case(
        "`iter_rows`",
        "`csv.DictReader`",
        peers.python(_ITER_ROWS, table.path, jsonl),
        peers.python(_DICT_READER, table.path, table.separator),
        lambda: int(jsonl.read_text()) == table.qty,
    )
    piped = ["sh", "-c", f'exec "$@" <{table.path}', "sh"]
    following = [*typed, "--key", "id", "--follow", "--state", out / "state", "-o", jsonl]
    theirs = [*piped, *peers.streaming_loader(table, jsonl)]
    yield Case(
        "Daemon on CSV with a schema and a key",
        "a plain script",
        [*piped, STREAMER, *following],
        theirs,
        is_whole,
    )


def _database_cases(table: shapes.Table, out: Path) -> Iterator[Case]:
    """Yields a case for each database. Each peer fills the table that streamer would make."""
    ours = [STREAMER, "csv", "-q", table.path, "--schema", table.schema, "--key", "id", "--table", "t", "-o"]
    total, right = "SELECT count(*), sum(qty) FROM t", [(table.rows, table.qty)]
    # The same command on a small file, to see which table streamer makes.
    makes_table = [*ours[:3], min(shapes.pieces(table, 100).iterdir()), *ours[4:]]

    def in_sqlite(sql: str) -> list[tuple[str]]:
        with closing(sqlite3.connect(out / "out.db")) as connection:
            return connection.execute(sql).fetchall()

    _empty(out)
    run([*makes_table, out / "out.db"])
    theirs = peers.sqlite_import(table, out / "out.db", in_sqlite("SELECT sql FROM sqlite_master")[0][0])
    yield Case(
        "CSV with a key to SQLite",
        "`sqlite3 .import`",
        [*ours, out / "out.db"],
        theirs,
        lambda: in_sqlite(total) == right,
    )
    yield _verifying("SQLite", ours, [out / "out.db"], [out.parent / "verified.db"])
    as_kept = ["--table-prefix", "kept_"]

    with ExitStack() as cleanup:
        server = Server(
            cleanup.enter_context(tempfile.TemporaryDirectory()), ["--innodb-buffer-pool-size=1G"]
        )
        cleanup.callback(server.stop)
        mysql, drop = MySql(server.url, "bench"), "DROP TABLE IF EXISTS t"
        run([*makes_table, mysql.url])
        [(_, definition)] = mysql.sql("SET sql_mode = ''", "SHOW CREATE TABLE t")
        for name, before, in_peer in (
            ("a new MariaDB table", [], f"{definition};"),
            ("one that exists", [definition], ""),
        ):
            theirs = peers.load_data(table, server.port, mysql.name, in_peer)
            reset = partial(mysql.sql, drop, *before)
            yield Case(
                f"The same to {name}",
                "`LOAD DATA LOCAL`",
                [*ours, mysql.url],
                theirs,
                lambda: mysql.sql(total) == right,
                reset,
            )
        accented = shapes.accented(table)
        yield Case(
            "Nine columns with accents, to one that exists",
            "`LOAD DATA LOCAL`",
            [STREAMER, "csv", "-q", accented.path, "--table", "t", "-o", mysql.url],
            peers.load_data(accented, server.port, mysql.name, ""),
            lambda: mysql.sql(total) == [(accented.rows, accented.qty)],
            partial(mysql.sql, drop, shapes.ACCENTED_TABLE),
        )
        yield _verifying("MariaDB", ours, [mysql.url], [mysql.url, *as_kept], partial(mysql.sql, drop))

    with ExitStack() as cleanup:
        postgres_server = PostgresServer(
            cleanup.enter_context(tempfile.TemporaryDirectory()), ["shared_buffers=1GB"]
        )
        cleanup.callback(postgres_server.stop)
        postgres = Postgres(postgres_server.url, "bench")
        run([*makes_table, postgres.url])
        columns = postgres.sql(
            "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't' "
            "ORDER BY ordinal_position"
        )
        definition = f"CREATE TABLE t ({', '.join(map(' '.join, columns))}, PRIMARY KEY (id))"
        reset = partial(postgres.sql, drop, "CHECKPOINT", as_root=True)
        yield Case(
            "The same to PostgreSQL",
            "`psql \\copy`",
            [*ours, postgres.url],
            peers.psql_copy(table, postgres.url, definition),
            lambda: postgres.sql(total) == right,
            reset,
        )
        yield _verifying("PostgreSQL", ours, [postgres.url], [postgres.url, *as_kept], reset)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def _seconds(case: Case, command: Command, out: Path) -> float:
    """Times one run of one of a case's commands, from an empty output folder."""
    _empty(out)
    case.reset()
    os.sync()
    began = time.perf_counter()
    if not case.lines:
        run(command)
        return time.perf_counter() - began
    (out / "out.jsonl").touch()
    with (out / "out.jsonl").open("rb") as written, subprocess.Popen(list(map(str, command))) as daemon:
        left = case.lines
        while (left := left - written.read().count(b"\n")) > 0 and daemon.poll() is None:
            time.sleep(0.05)
        daemon.kill()
    return time.perf_counter() - began - _WAIT


def wide(bench: Bench) -> None:
    out = bench.work / "out"
    for size in bench.sizes:
        print(
            f"\n| {size:,} records, seed {bench.seed} | Peer | Peer, s | streamer, s | Times as fast | MB |"
        )
        table = shapes.table(bench.work, size, bench.seed)
        groups = (
            _log_cases(bench, size, out),
            _producer_cases(bench, size, out),
            _file_cases(bench, table, out),
            _database_cases(table, out),
        )
        ratios = []  # of the producers' logs
        for case in (case for group in groups for case in group if re.search(bench.only, case.name)):
            commands = [case.ours] if bench.alone else [case.theirs, case.ours]
            turns = [[_seconds(case, command, out) for command in commands] for _ in range(bench.runs)]
            if not case.is_right():
                raise SystemExit(f"{case.name}: the output is wrong")
            medians = list(map(statistics.median, zip(*turns, strict=True)))
            ours = medians[-1]
            theirs = math.nan if bench.alone else medians[0]
            _empty(out)
            case.reset()
            memory = peak_megabytes(case.ours, ours + _WAIT if case.lines else None)
            print(
                f"| {case.name} | {case.peer} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} | {memory:.0f} |",
                flush=True,
            )
            if case.name.startswith(_PRODUCED):
                ratios.append(theirs / ours)
        if ratios and not bench.alone:
            print(
                f"| Geometric mean of {len(ratios)} logs | DuckDB | | | {statistics.geometric_mean(ratios):.2f} | |"
            )
