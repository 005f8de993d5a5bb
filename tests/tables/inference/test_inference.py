import csv
import json
import logging
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet
import pytest

from streamer.errors import StreamerError
from tests.running import cli, load, read_jsonl, rejected, run_csv

TYPED = [
    (["$1,234.50", "-$5.00"], [1234.5, -5]),
    (["1.234,50 €", "-3,00 €"], [1234.5, -3]),
    (["(45.00)", "45.00-", "1.5"], [-45, -45, 1.5]),
    (["12%", "-0.5%"], [12, -0.5]),
    (["1'234.50", "N/A", "NULL"], [1234.5, None, None]),
    (["1 234,50", "12,00"], [1234.5, 12]),
    (["23-Jan-2015", "4-Feb-2015", "NULL"], ["2015-01-23", "2015-02-04", None]),
    (["March 5, 2026", "May 6, 2026"], ["2026-03-05", "2026-05-06"]),
    (["2/24/2015", "1/2/2015"], ["2015-02-24", "2015-01-02"]),
    (["10:05:07", "9:05:07"], ["10:05:07", "09:05:07"]),
    (["NA", "EU"], ["NA", "EU"]),
    (["2019-05-27 16:00", "2019-05-31 0:00"], ["2019-05-27T16:00:00", "2019-05-31T00:00:00"]),
    (["0.5", "0.50", "2.7315"], [0.5, 0.5, 2.7315]),
    (["0.5", "0.50", "-2.7"], [0.5, 0.5, -2.7]),
    (["15/09/20", "02/07/21", "28/01/22"], ["2020-09-15", "2021-07-02", "2022-01-28"]),
    (["15/09/20", "15/07/29", "16/01/05"], ["15/09/20", "15/07/29", "16/01/05"]),
]
TEXT = [
    ["2026-01-01T00:00:00-07:00", "2026-01-01T00:05:00"],
    ["$5", "€5"],
    ["007", "8"],
    ["1.10", "1.1"],
    ["1/2/2026", "3/4/2026"],
    ["4.51401E+15", "1"],
    ["4.100", "980"],
]


def save(values):
    with open("t.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("id", "v"), *enumerate(values)])
    return "t.csv"


@pytest.mark.parametrize("chunk_size", [5, 1 << 20])
@pytest.mark.parametrize(("values", "wanted"), TYPED + [(texts, texts) for texts in TEXT])
def test_values_as_people_write_them(values, wanted, chunk_size):
    run_csv(save(values), infer=True, chunk_size=chunk_size)
    assert [row["v"] for row in read_jsonl("out.jsonl")] == wanted


def test_it_is_what_schema_proposes_with_a_note_for_each_doubt():
    Path("t.csv").write_text(
        "Customer ID;a;b;c;d;e;f;g;pay\n"
        + "".join(f"1;{';'.join(row)};5%\n" for row in zip(*TEXT, strict=True))
    )
    rename = "--rename", "Customer ID=id"
    Path("s.json").write_bytes(cli("schema", "t.csv", *rename).stdout)
    fields = json.loads(Path("s.json").read_text())["fields"]
    assert [field["name"] for field in fields if "description" not in field] == ["id"]
    piped = cli("csv", "--infer", *rename, input=Path("t.csv").read_bytes())
    assert piped.stdout == cli("csv", "t.csv", "--schema", "s.json", *rename).stdout
    assert "id integer, a string" in piped.stderr


def test_a_table_as_a_person_would_make_it(mysql):
    load("name,pay\nAnn,1234.50\nBo,7\n", infer=True, output=mysql.url)
    assert [row[1] for row in mysql.sql("DESCRIBE t")] == ["varchar(50)", "decimal(12,2)"]
    assert sorted(mysql.sql("SELECT pay FROM t")) == [(7,), (Decimal("1234.5"),)]


def test_a_doubtful_point_does_not_reach_a_table_as_text(db):
    load("id;v\n1;1.234,50\n", infer=True, output=db.url)
    with pytest.raises(StreamerError, match="--decimal"):
        load("id;v\n2;4.100\n", infer=True, output=db.url, if_exists="append")


def types_of(text, **options):
    return list(load(text, **{"infer": True} | options).inferred["t"].values())


@pytest.mark.parametrize(
    ("values", "type"),
    [
        ("t f T", "boolean"),
        ("f F f", "string"),
        ("18:33 9:05", "time"),
        ("1:10 3:25", "string"),
        ("12:30 01:02:03", "string"),
        ("713752e1 5 8", "string"),
        ("1e5 2.5", "number"),
        ('"2,4" 3', "string"),
        ('"5200,5" 4100', "number"),
        ("1e-400 2", "string"),
        ("1e-300 2.5", "double"),
        ("0.21560000000000001 1", "double"),
        ("0.21560000000000002 1", "string"),
        ("1.5 inf", "string"),
        ("13/5/35 13/5/69", "date"),
        ("13/5/35 13/5/36", "string"),
    ],
)
def test_the_type_of_some_values(values, type):
    assert types_of("id,v\n" + "".join(f"1,{value}\n" for value in values.split())) == ["integer", type]


@pytest.mark.parametrize("value", ["20-11-33", "20.11.33", "11/20/33"])
@pytest.mark.parametrize(
    ("name", "type"),
    [
        *[(name, "string") for name in ("Sort Code", "SORTCODE", "part_no", "appVersion", "Ref.")],
        *[(name, "date") for name in ("Paid", "Noted", "Code date", "versionDate")],
    ],
)
def test_a_code_is_no_date(name, type, value):
    assert types_of(f"n,{name}\n1,{value}\n2,{value}\n") == ["integer", type]


def test_a_column_with_the_name_of_a_code_may_still_have_dates():
    assert types_of("n,ref\n1,20-11-2033\n") == ["integer", "date"]
    assert types_of("n,ref\n1,20-11-33\n", type="ref=date") == ["integer", "date"]


def test_the_words_that_become_null_are_named():
    done = cli("csv", "--infer", input=b"n,region\n1,EU\nNA,NA\n-,US\n")
    assert 'column "n" of stdin is read as integer. It has - and NA for null.' in done.stderr
    assert 'column "region"' not in done.stderr


def test_an_instant_in_each_spelling(db):
    zones = ["Z", "+00", "+0100", " +0200", "-03:30", " UTC"]
    load(
        "id,at\n" + "".join(f"{n},2026-01-02 12:00{zone}\n" for n, zone in enumerate(zones)),
        infer=True,
        output=db.url,
    )
    in_utc = "at AT TIME ZONE 'UTC'" if db.kind == "postgres" else "at"
    times = [str(at)[11:16] for (at,) in db.sql(f"SELECT {in_utc} FROM t ORDER BY id")]
    assert times == ["12:00", "12:00", "11:00", "10:00", "15:30", "12:00"]


def test_nan_and_infinities_where_the_output_holds_them(db):
    load("id,v\n1,0.1\n2,-inf\n3,Infinity\n4,NaN\n", infer=True, output=db.url)
    stored = [str(value) for (value,) in db.sql("SELECT v FROM t ORDER BY id")]
    wanted = {"postgres": ["-inf", "inf", "nan"], "sqlite": ["-inf", "inf", "None"]}
    assert stored == ["0.1", *wanted.get(db.kind, ["-inf", "Infinity", "NaN"])]


def test_nan_and_infinities_in_parquet():
    load("id,v\n1,0.1\n2,-inf\n3,NaN\n4,\n", infer=True, output="t.parquet")
    assert list(map(str, pyarrow.parquet.read_table("t.parquet")["v"].to_pylist())) == [
        "0.1",
        "-inf",
        "nan",
        "None",
    ]


def test_two_spellings_of_one_double_are_one_key(db):
    load("v,w\n0.2156,a\n0.21560000000000001,b\n38.487444000000004,c\n", infer=True, key="v", output=db.url)
    assert rejected() == [(3, "conflict")]


@pytest.mark.parametrize("chunk_size", [2000, 1 << 20])
def test_the_note_has_the_first_value_that_does_not_fit(chunk_size, caplog):
    caplog.set_level(logging.INFO)
    rows = [f"{n},2026-01-02\n" for n in range(9000)]
    rows[7000], rows[7500], rows[8000] = "soon,2026-01-02\n", "late,2026-01-02\n", "1,2026-02-30\n"
    load("n,day\n" + "".join(rows), infer=True, chunk_size=chunk_size)
    assert 'numbers, but line 7002 of t.csv has "soon"' in caplog.text
    assert 'dates or times, but line 8002 of t.csv has "2026-02-30"' in caplog.text


def test_type_sets_one_column_and_leaves_the_rest():
    text = 'zip,n,pay,day\n12345,007,"$1,200.50",13/01/2026\n54321,8,soon,14/01/2026\n11111,9,$3,NA\n'
    assert types_of(text, infer=False, type=("ZIP=text", "n=integer", "pay=number")) == [
        "string",
        "integer",
        "number",
        "date",
    ]
    assert [list(row.values()) for row in read_jsonl("out.jsonl")] == [
        ["12345", 7, 1200.5, "2026-01-13"],
        ["11111", 9, 3, None],
    ]
    assert rejected() == [(3, "invalid")]


@pytest.mark.parametrize(
    ("type", "message"),
    [("x=integer", "is not among the columns"), ("a=colour", "COLUMN=TYPE"), ("b=date", "--day-first")],
)
def test_a_type_that_cannot_be_given(type, message):
    with pytest.raises(StreamerError, match=message):
        load("a,b\n1,01/02/2026\n", type=(type,))


@pytest.mark.parametrize("policy", ["append", "update"])
def test_a_value_that_its_table_would_change_is_invalid(db, policy):
    load("id,name,day\n42,Ann,2026-01-05\n", infer=True, key="id", output=db.url)
    february = "id,name,day\n0042,Bo,13/02/2026\n43,1.50,14/02/2026\n4E1,Cy,\n44,Di,soon\n45,NA,NA\n"
    load(february, infer=True, output=db.url, if_exists=policy)
    stored = [(id, name, day and str(day)) for id, name, day in db.sql("SELECT * FROM t ORDER BY id")]
    assert stored == [(42, "Ann", "2026-01-05"), (43, "1.50", "2026-02-14"), (45, "NA", None)]
    assert rejected() == [(2, "invalid"), (4, "invalid"), (5, "invalid")]


def test_replace_keeps_the_types_and_recreate_does_not(db, caplog):
    load("id,v,w\n1,5,x\n2,6,y\n", infer=True, key="id", output=db.url)
    later = "id,v,w\n1,007,1\n2,8,2\n"
    load(later, infer=True, output=db.url, if_exists="replace")
    assert "the inferred types were not applied" in caplog.text
    assert db.sql("SELECT * FROM t") == [(2, 8, "2")]
    load(later + "2,9,3\n", infer=True, output=db.url, if_exists="recreate")
    assert (sorted(db.sql("SELECT * FROM t")), rejected()) == (
        [(1, "007", 1), (2, "8", 2)],
        [(4, "conflict")],
    )
    assert db.tables() == ["t"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,v\n1,a\n", {}, "--force"),
        ("id\n1\n2\n3\n4\n", {}, 'no column for "v"'),
        ("id,v\n1,a\n2,a\n3,a\n4,a,b\n", {"max_rejects": 0}, "--max-rejects"),
    ],
)
def test_recreate_has_the_guards_of_replace(db, text, options, message):
    load("id,v\n1,1\n2,2\n3,3\n4,4\n", infer=True, output=db.url)
    with pytest.raises(StreamerError, match=message):
        load(text, infer=True, output=db.url, if_exists="recreate", **options)
    assert (db.tables(), sorted(db.sql("SELECT v FROM t"))) == (["t"], [(1,), (2,), (3,), (4,)])


def test_recreate_loses_no_foreign_key(db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE u (t INT, FOREIGN KEY (t) REFERENCES t (id))")
    with pytest.raises(StreamerError, match="would lose the foreign key"):
        load("id\n1\n", output=db.url, if_exists="recreate")


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (["id,v\n1,1.234\n", "id;v\n2;1.234,5\n"], [1.234, 1234.5]),
        (["id;v\n1;1.234\n", "id;v\n2;1.234,5\n"], [1234, 1234.5]),
        (["id;v\n1.5;1.234\n", "id;v\n2;1.234,5\n"], ["1.234", "1.234,5"]),
        (["id;v\n1;1.234\n", "id,v\n2,2.5\n"], ["1.234", "2.5"]),
        (["id,v\n1,13/01/2026\n", "id,v\n2,01/14/2026\n"], ["2026-01-13", "2026-01-14"]),
        (["id,v\n1,13/01/2026\n", "id,v\n2,02/01/2026\n"], ["2026-01-13", "2026-01-02"]),
    ],
)
def test_each_file_of_a_table_has_its_own_marks(files, wanted):
    for number, text in enumerate(files):
        Path(f"{number}.csv").write_text(text)
    run_csv("?.csv", table="t", infer=True)
    assert [row["v"] for row in read_jsonl("out.jsonl")] == wanted
