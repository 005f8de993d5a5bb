"""Makes the commands of *peers*: the programs that a user would run in streamer's place."""

import json
import sys
from pathlib import Path

from benchmarks.bench import Command
from benchmarks.shapes import Log, Table
from tests.databases import program

_DUCKDB_TYPES = {
    "integer": "BIGINT",
    "datetime": "TIMESTAMP",
    "string": "VARCHAR",
    "number": "DECIMAL(38,18)",
}


def python(code: str, *args: object) -> Command:
    return [sys.executable, "-c", code, *map(str, args)]


def duckdb(sql: str) -> Command:
    return python("import sys, duckdb; duckdb.sql(sys.argv[1])", f"SET enable_progress_bar = false; {sql}")


def duckdb_source(table: Table, path: object = None, number: str = "DOUBLE") -> str:
    """Returns SQL that reads the table with its types given, as streamer has them from the schema."""
    types = {name: (_DUCKDB_TYPES | {"number": number}).get(type, type) for name, type in table.types.items()}
    return (
        f"read_csv('{path or table.path}', columns = {types}, delim = '{table.separator}', header = true, "
        f"""quote = '"', escape = '"', dateformat = '{table.day_format}')"""
    )


def duckdb_traces(log: Log, out: Path) -> Command:
    """Returns a command that groups the same fields by trace as streamer does, but builds no tree."""
    fields = ", ".join(f"'{key}': \"{key}\"" for key in log.other_keys)
    columns = dict.fromkeys([log.trace_key, *log.other_keys], "VARCHAR")
    source = f"read_json('{log.path}', columns = {columns}, format = 'newline_delimited')"
    return duckdb(
        f"COPY (SELECT {log.trace_key}, list({{{fields}}}) FROM {source} GROUP BY 1) TO '{out}' (FORMAT json)"
    )


def sqlite_traces(log: Path, out: Path) -> Command:
    """Returns a command that loads a five-field log into keyed tables of spans and traces. It builds no tree."""
    microseconds = "CAST((julianday({1}) - julianday({0})) * 86400e6 AS INTEGER)"
    steps = [
        "CREATE TEMP TABLE lines (start_time, end_time, trace_id, service, link)",
        '.separator " "',
        f".import --schema temp {log} lines",
        "CREATE TABLE spans (trace_id, span_id, parent_id, service, start_time, end_time, duration_us, "
        "PRIMARY KEY (trace_id, span_id))",
        "INSERT INTO spans SELECT trace_id, substr(link, instr(link, '->') + 2), "
        "nullif(substr(link, 1, instr(link, '->') - 1), 'null'), service, start_time, end_time, "
        f"{microseconds.format('start_time', 'end_time')} FROM lines ORDER BY 1, 2",
        "CREATE TABLE traces (id PRIMARY KEY, start_time, end_time, duration_us, span_count, tree)",
        "INSERT INTO traces SELECT trace_id, min(start_time), max(end_time), max(duration_us), count(*), "
        "json_group_array(json_object('start', start_time, 'end', end_time, 'service', service, 'span', span_id, "
        "'caller', parent_id)) FROM spans GROUP BY trace_id",
    ]
    return [program("sqlite3", hint="install sqlite3"), out, *steps]


def duckdb_otlp(log: Path, out: Path) -> Command:
    """Returns a command that writes a line of OTLP for each trace of a five-field log, with hashed ids."""
    columns = dict.fromkeys(["began", "ended"], "TIMESTAMP") | dict.fromkeys(
        ["id", "service", "link"], "VARCHAR"
    )
    lines = (
        "SELECT *, split_part(link, '->', 2) AS span, nullif(split_part(link, '->', 1), 'null') AS caller "
        f"FROM read_csv('{log}', delim = ' ', header = false, columns = {columns})"
    )

    def attribute(key: str, value: str) -> str:
        return f"{{key: '{key}', value: {{stringValue: {value}}}}}"

    span = (
        "{traceId: md5(id), spanId: md5(span)[:16], parentSpanId: md5(caller)[:16], name: service, "
        "startTimeUnixNano: epoch_ns(began)::VARCHAR, endTimeUnixNano: epoch_ns(ended)::VARCHAR, "
        f"attributes: [{attribute('streamer.trace_id', 'id')}, {attribute('streamer.span_id', 'span')}]}}"
    )
    resource = f"{{resource: {{attributes: [{attribute('service.name', 'service')}]}}, scopeSpans: [{{spans: spans}}]}}"
    services = f"SELECT id, service, list({span}) AS spans FROM ({lines}) GROUP BY ALL"
    return duckdb(
        f"COPY (SELECT list({resource}) AS resourceSpans FROM ({services}) GROUP BY id) TO '{out}' (FORMAT json)"
    )


_STREAMING_LOADER = """import csv, datetime, json, sys
types, separator, day_format = json.loads(sys.argv[1]), sys.argv[2], sys.argv[3]
converters = {
    "string": str, "integer": int, "number": float, "boolean": "true".__eq__,
    "date": lambda text: datetime.datetime.strptime(text, day_format).date().isoformat(),
    "datetime": lambda text: datetime.datetime.fromisoformat(text).isoformat(),
}
seen = set()
with open(sys.argv[4], "w") as out:
    for row in csv.DictReader(open(0, newline="", encoding="utf-8"), delimiter=separator):
        typed = {name: converters[types[name]](text) if text else None for name, text in row.items()}
        if typed["id"] not in seen:
            seen.add(typed["id"])
            out.write(json.dumps(typed) + "\\n")"""


def streaming_loader(table: Table, out: Path) -> Command:
    """Returns a plain script that types the rows of its standard input as they come, and drops repeated keys."""
    return python(_STREAMING_LOADER, json.dumps(table.types), table.separator, table.day_format, out)


def syslog_ng(log: Path, trace_key: str, other_keys: list[str], out: Path, state: Path, wait: int) -> Command:
    """Returns a command that follows a JSON log, and writes a line with the other keys for each trace."""
    fields = " ".join(f"${{{key}}}" for key in other_keys)
    configuration = log.with_suffix(".conf")
    configuration.write_text(f"""@version: 3.38
        options {{ stats-freq(0); }};
        log {{
            source {{ file("{log}" flags(no-parse) log-fetch-limit(10000) log-iw-size(100000)); }};
            parser {{ json-parser(); }};
            parser {{ grouping-by(key("${{{trace_key}}}") scope(global) timeout({wait}) inject-mode(aggregate-only)
                aggregate(value("MESSAGE" "${{{trace_key}}} $(context-values {fields})") inherit-mode(none))); }};
            destination {{ file("{out}" template("$MESSAGE\\n") log-fifo-size(10000000)); }};
        }};""")
    files = [f"--{name}={state / name}" for name in ("persist-file", "pidfile", "control")]
    return [
        program("syslog-ng", hint="install syslog-ng-core"),
        "-F",
        "--no-caps",
        "-f",
        configuration,
        *files,
    ]


def load_data(table: Table, port: int, database: str, definition: str) -> Command:
    """Returns a command that loads the table into MariaDB, after running the SQL of `definition`."""
    columns = ", ".join(f"@{name}" if name in ("due", "paid", "points") else name for name in table.types)
    changes = {
        "due": f"STR_TO_DATE(@due, '{table.day_format}')",
        "paid": "@paid = 'true'",
        "points": "NULLIF(@points, '')",
    }
    sets = ", ".join(f"{name} = {value}" for name, value in changes.items() if name in table.types)
    sql = (
        f"{definition} SET sql_mode = ''; LOAD DATA LOCAL INFILE '{table.path}' INTO TABLE t CHARACTER SET utf8mb4 "
        f"FIELDS TERMINATED BY {table.separator!r} OPTIONALLY ENCLOSED BY '\"' ESCAPED BY '' "
        f"LINES TERMINATED BY {table.line_end!r} IGNORE 1 LINES ({columns}) SET {sets}"
    )
    client = program("mariadb", hint="install mariadb-client")
    return [
        client,
        "--no-defaults",
        "--local-infile",
        "-h127.0.0.1",
        f"-P{port}",
        "-uroot",
        database,
        "-e",
        sql,
    ]


def psql_copy(table: Table, url: str, definition: str) -> Command:
    order = "DMY" if table.day_format.startswith("%d") else "MDY"
    copy = (
        rf"\copy t FROM '{table.path}' (FORMAT csv, HEADER, DELIMITER E{table.separator!r}, ENCODING 'UTF8')"
    )
    return [
        program("psql", hint="install postgresql"),
        "-qX",
        url,
        "-c",
        f"{definition}; SET datestyle = {order}",
        "-c",
        copy,
    ]


def sqlite_import(table: Table, out: Path, definition: str) -> Command:
    steps = [definition, ".mode csv", f'.separator "{table.separator}"', f".import --skip 1 {table.path} t"]
    return [program("sqlite3", hint="install sqlite3"), out, *steps]
