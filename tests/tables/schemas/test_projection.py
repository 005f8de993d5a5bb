"""--set, --drop and --select."""

import json
from pathlib import Path

import pytest

from streamer.errors import UsageError
from tests.running import cli, load, read_jsonl, rejected, run_csv

TEXT = "id,name,paid\n1,Ann,x\n2,Bo,2.5\n"
FIELDS = [{"name": "id", "type": "integer"}, {"name": "name"}, {"name": "paid", "type": "number"}]


def rows():
    return [list(row.items()) for row in read_jsonl("out.jsonl")]


@pytest.mark.parametrize("typed", [{"schema": FIELDS}, {"infer": True}])
def test_a_column_that_is_left_out_is_not_checked(typed):
    stats = load(TEXT, select=("Name", "id"), **typed)
    assert (rows()[0], rejected(), stats.ignored_columns) == ([("name", "Ann"), ("id", 1)], [], None)


@pytest.mark.parametrize(
    "typed", [{"schema": [*FIELDS[:2], {"name": "n", "type": "number"}]}, {"infer": True}]
)
def test_an_added_column_has_a_type_and_may_be_in_the_key(typed):
    load(TEXT, set=("n=1.5", "name={file}"), drop=("name", "paid"), key=("id", "name"), **typed)
    assert dict(rows()[1]) == {"id": 2, "n": 1.5, "name": "t.csv"}


def test_a_column_may_be_dropped_set_and_selected():
    load(TEXT, drop="name", set="name=x", select=("name", "id"))
    assert rows()[0] == [("id", "1"), ("name", "x")]


def test_the_time_is_an_instant_and_a_schema_needs_no_field_for_it():
    assert load(TEXT, set="at={now}", infer=True).inferred["t"]["at"] == "instant"
    load(TEXT, set="month=March", schema=FIELDS)
    assert rows() == [[("id", 2), ("name", "Bo"), ("paid", 2.5), ("month", "March")]]


def test_the_schema_command_takes_the_same_options():
    Path("t.csv").write_text(TEXT)
    proposed = json.loads(cli("schema", "t.csv", "--drop", "paid", "--set", "n=7").stdout)
    assert [(field["name"], field["type"]) for field in proposed["fields"]][1:] == [
        ("name", "string"),
        ("n", "integer"),
    ]


def test_files_with_no_header_keep_their_numbering():
    for name in "ab":
        Path(f"{name}.csv").write_text("1,2,3\n")
    run_csv("a.csv", "b.csv", table="t", no_header=True, drop="column_2")
    assert rows() == [[("column_1", "1"), ("column_3", "3")]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "pay"}, 'names "pay", which is no column'),
        ({"select": ("id", "pay")}, 'names "pay"'),
        ({"drop": ("id", "name", "paid")}, "leave none"),
        ({"set": "Name=x"}, "it has already"),
        ({"set": "x"}, "NAME=TEXT"),
        ({"set": "x={filename}"}, "knows {file} and {now}"),
        ({"drop": "id", "schema": {"fields": FIELDS, "primaryKey": "id"}}, 'primary key needs "id"'),
    ],
)
def test_a_mistake_writes_nothing(options, message):
    with pytest.raises(UsageError, match=message):
        load(TEXT, **options)
    assert not Path("out.jsonl").exists()
