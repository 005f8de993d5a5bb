"""One module and one line of the registry are enough for every runner and the API."""

import json
import zlib
from pathlib import Path

import pytest

import streamer
from tests.contract import plugins
from tests.contract.destinations import table_of
from tests.contract.runners import put


class Arrays:
    def __init__(self):
        self.options, self.refusals = {"output": "out/", "to": "array"}, {}

    def read(self):
        tables = {}
        for path in sorted(Path("out").rglob("*.array")):
            tables.setdefault(table_of(path), []).extend(json.loads(path.read_bytes()))
        return tables


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    plugins.register(monkeypatch.setitem)


def test_rows(runner):
    put("t.csv.zz", zlib.compress(b"id,v\n1,a\n1,b\n2,\n"))
    outcome = runner.run(streamer.CsvJob, Arrays(), key="id")
    assert (outcome.tables, outcome.rejected()) == ({"t": [["1", "a"], ["2", None]]}, [(3, "conflict")])


def test_traces(runner):
    put("a", zlib.compress(b"chain t a b c\nchain u a\n"))
    spans = runner.run(streamer.TracesJob, Arrays()).tables["spans"]
    assert sorted(row[:3] for row in spans) == [
        ["t", "a", None],
        ["t", "b", "a"],
        ["t", "c", "b"],
        ["u", "a", None],
    ]


def test_the_api():
    put("a", zlib.compress(b"chain t a b\n"))
    [trace] = streamer.iter_traces(streamer.TracesJob(input="in", format="chains"))
    assert trace.root.calls[0].span == "b"
