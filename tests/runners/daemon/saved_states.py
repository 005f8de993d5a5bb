"""Putting a saved daemon back on disk, with its inputs and outputs, and reading what it then writes."""

import gzip
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from streamer import CsvJob, TracesJob
from tests.runners.daemon.driving import append, daemon

HOME = "/srv/streamer"  # the working directory in which the states were saved


def as_bytes(content):
    return content["text"].encode() if "text" in content else bytes.fromhex(content["hex"])


def relocated(value, places):
    if isinstance(value, dict):
        return {key: relocated(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, places) for item in value]
    for old, new in places.items():
        if isinstance(value, str) and value.startswith(old):
            return new + value[len(old) :]
        if isinstance(value, bytes) and value.startswith(old.encode()):
            return new.encode() + value[len(old) :]
    return value


def restore(saved, database, places):
    """`places` gives today's folder and server for those that the state names."""
    for path, content in saved["files"].items():
        append(path, as_bytes(content))
        os.utime(path, ns=(content["modified"], content["modified"]))
    if database:
        database.sql(*saved["database"])
    os.mkdir("state")
    with closing(sqlite3.connect("state/state.db")) as connection, connection:
        connection.executescript("\n".join(saved["state"]))
        for name, value in connection.execute("SELECT * FROM settings").fetchall():
            moved = msgspec.msgpack.encode(relocated(msgspec.msgpack.decode(value), places))
            connection.execute("UPDATE settings SET value = ? WHERE name = ?", (moved, name))


async def carry_on(saved, output):
    """Adds the later input, and runs until all is written."""
    for path, text in saved["later"].items():
        append(path, text)
    kind = CsvJob if saved["command"] == "csv" else TracesJob
    upgrade = {"incomplete": "reject"} if "format" in saved["options"] else {}  # as the changelog says
    async with daemon(kind, **saved["options"] | upgrade | {"output": output}) as running:
        for seconds in (0, 31, 31, 700, 700):
            await running.catch_up(seconds)


def written(database, posted=()):
    """The sorted lines of every output file and table, and the spans that were posted."""
    found = {}
    for path in sorted(path for path in Path().rglob("*.jsonl*") if path.parts[0] != "logs"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        text = re.sub(r'(?<="refused","message":")[^"]*', "", data.decode())  # the server's own words
        found[str(path)] = sorted(text.splitlines())
    for table in database.tables() if database else ():
        if not table.startswith("_") and table != "events":
            width = {"traces": 8, "spans": 7}.get(table)  # They have since gained columns.
            rows = database.sql(f"SELECT * FROM {table}")
            found[table] = sorted(json.dumps(row[:width], default=str) for row in rows)
    resources = [resource for body in posted for resource in json.loads(body)["resourceSpans"]]
    return found | ({"posted": sorted(map(json.dumps, resources))} if resources else {})
