"""Ways to run streamer, and to read what it wrote."""

import json
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from streamer.job import CsvJob, TracesJob
from streamer.runners.once import run
from streamer.runners.plan import plan

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
COMMAND = [sys.executable, "-m", "streamer"]


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public test data ({name}) is not beside the checkout")
    return path


def run_traces(*inputs, **options):
    """In this process."""
    options = {"output": "out.jsonl", "workers": 0} | options
    return anyio.run(run, plan(TracesJob(input=tuple(map(str, inputs)), **options)))


def run_csv(*inputs, schema=None, **options):
    """In this process. A schema may be given as its document, or as a list of its fields."""
    if isinstance(schema, list | dict):
        Path("schema.json").write_text(json.dumps({"fields": schema} if isinstance(schema, list) else schema))
        schema = "schema.json"
    options = {
        "output": "out.jsonl",
        "rejects": "rejects.jsonl",
        "workers": 0,
        "schema": schema and str(schema),
    } | options
    return anyio.run(run, plan(CsvJob(input=tuple(map(str, inputs)), **options)))


def load(text, name="t.csv", **options):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return run_csv(name, **options)


def rejected(*keys):
    """Some keys of each reject of `run_csv`, in line order."""
    rejects = sorted(read_jsonl("rejects.jsonl"), key=lambda reject: reject["line"])
    return [tuple(reject.get(key) for key in keys or ("line", "reason")) for reject in rejects]


def cli(*args, status=0, **options):
    """As a user would. No ending may show a traceback."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | options
    done = subprocess.run([*COMMAND, *map(str, args)], **options)
    done.stderr = done.stderr.decode()
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def read_jsonl(path):
    path = Path(path)
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def files_here():
    return sorted(str(path) for path in Path().rglob("*"))


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value
