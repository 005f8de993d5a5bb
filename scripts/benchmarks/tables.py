"""CSV into MariaDB, beside LOAD DATA and pandas, and into Parquet, beside DuckDB."""

import json
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.bench import STREAMER, Bench, Command, peak_megabytes
from tests.databases import MySql, Server

ROWS = 1_000_000

_LOAD_DATA = """
import sys, pymysql
port, path, definition = sys.argv[1:]
connection = pymysql.connect(host="127.0.0.1", port=int(port), user="root", database="bench", local_infile=True)
connection.query(definition)
connection.query(f'''
    LOAD DATA LOCAL INFILE '{path}' INTO TABLE t FIELDS TERMINATED BY ',' LINES TERMINATED BY '\\\\r\\\\n'
    IGNORE 1 LINES (emp_id, name_prefix, first_name, middle_initial, last_name, gender, email, @born, @joined, salary)
    SET date_of_birth = STR_TO_DATE(@born, '%m/%d/%Y'), date_of_joining = STR_TO_DATE(@joined, '%m/%d/%Y')''')
connection.commit()
"""
_PANDAS = """
import sys, pandas, sqlalchemy
port, path, definition = sys.argv[1:]
with sqlalchemy.create_engine(f"mysql+pymysql://root@127.0.0.1:{port}/bench").begin() as connection:
    connection.exec_driver_sql(definition)
    names = list(connection.exec_driver_sql("SELECT * FROM t").keys())
    frame = pandas.read_csv(path, header=0, names=names).drop_duplicates("emp_id")
    for name in ("date_of_birth", "date_of_joining"):
        frame[name] = pandas.to_datetime(frame[name], format="%m/%d/%Y", errors="coerce")
    frame.to_sql("t", connection, if_exists="append", index=False, chunksize=10_000)
"""


_EMPLOYEE = [
    ("emp_id", {"type": "integer"}, {"minimum": 1}),
    ("name_prefix", {}, {"pattern": r"[A-Z][a-z]{1,4}\.?", "maxLength": 8}),
    ("first_name", {}, {"required": True, "maxLength": 64}),
    ("middle_initial", {}, {"maxLength": 1}),
    ("last_name", {}, {"required": True, "maxLength": 64}),
    ("gender", {}, {"enum": ["F", "M"]}),
    ("email", {"format": "email"}, {"required": True, "maxLength": 255}),
    *((f"date_of_{event}", {"type": "date", "format": "%m/%d/%Y"}, {}) for event in ("birth", "joining")),
    ("salary", {"type": "integer"}, {"minimum": 0}),
]


def schema_file(bench: Bench, keyed: bool) -> Path:
    """For the workload `employees`."""
    fields = [{"name": name, **kind, "constraints": constraints} for name, kind, constraints in _EMPLOYEE]
    document = {"fields": fields, "primaryKey": ["emp_id"] * keyed}
    path = bench.work / f"employees-{keyed}.json"
    path.write_text(json.dumps(document))
    return path


def _streamer(bench: Bench, path: Path, output: str | Path, keyed: bool = True) -> Command:
    options = [
        "--table",
        "t",
        "--schema",
        schema_file(bench, keyed),
        "--rejects",
        bench.work / "rejects.jsonl",
    ]
    return [STREAMER, "csv", "-q", path, "-o", output, *options]


def mysql(bench: Bench) -> None:
    path, answer = bench.workload("employees", ROWS, ".csv")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, options=[])
        try:
            database = MySql(server.url, "bench")
            ours = _streamer(bench, path, database.url)
            peak = peak_megabytes(ours)
            if database.sql("SELECT COUNT(*), SUM(salary) FROM t") != [
                (answer["loaded"], answer["salary_sum"])
            ]:
                raise SystemExit("the table is wrong")
            [(_, definition)] = database.sql("SET sql_mode = ''", "SHOW CREATE TABLE t")
            peers = {"LOAD DATA LOCAL": _LOAD_DATA, "pandas": _PANDAS}
            commands = {
                name: [sys.executable, "-c", code, server.port, path, definition]
                for name, code in peers.items()
            }
            times = bench.seconds({**commands, "streamer": ours}, lambda: database.sql("DROP TABLE t"))
        finally:
            server.stop()
    print(f"streamer: {times['streamer']:.2f} s, {peak:.0f} MB, table right")
    for name in peers:
        print(f"{name}: {times[name]:.2f} s, {times[name] / times['streamer']:.2f} times streamer's time")


def memory(bench: Bench) -> None:
    for keyed in (False, True):
        small, large = (
            peak_megabytes(
                _streamer(
                    bench, bench.workload("employees", rows, ".csv")[0], bench.work / "out.jsonl", keyed
                )
            )
            for rows in (ROWS, 10 * ROWS)
        )
        growth = (large - small) * 1e6 / (9 * ROWS)
        print(
            f"key {keyed}: {small:.0f} MB, and {large:.0f} MB at ten times the rows: {growth:.1f} bytes a row"
        )


_DUCKDB_PARQUET = """
import sys, duckdb
path, out = sys.argv[1:]
types = dict.fromkeys(["amount", "lat", "lon"], "DECIMAL(38,18)")
duckdb.sql(f"COPY (FROM read_csv('{path}', types = {types})) TO '{out}' (FORMAT parquet)")
"""


def parquet(bench: Bench) -> None:
    path, answer = bench.workload("orders", ROWS, ".csv")
    out = bench.work / "out.parquet"
    ours = [STREAMER, "csv", "-q", path, "--schema", f"{path}.schema.json", "-o", out]
    commands = {"DuckDB": [sys.executable, "-c", _DUCKDB_PARQUET, path, out], "streamer": ours}
    times = bench.seconds(commands, lambda: out.unlink(missing_ok=True))
    peak = peak_megabytes(ours)
    if duckdb.read_parquet(str(out)).aggregate("count(*), sum(qty)").fetchall() != [
        (ROWS, answer["qty_sum"])
    ]:
        raise SystemExit("the file is wrong")
    ratio = times["DuckDB"] / times["streamer"]
    print(
        f"DuckDB {times['DuckDB']:.2f} s; streamer {times['streamer']:.2f} s, {ratio:.2f} times as fast, {peak:.0f} MB"
    )
