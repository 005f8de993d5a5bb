"""Ways to run streamer, and to read what it wrote."""

import json
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from streamer.job import TracesJob
from streamer.runner import plan, run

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
