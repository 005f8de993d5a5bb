"""The CSV kernel and the Python parser give the same results."""

import os
import random
import struct
from datetime import datetime, timedelta
from unittest import mock

import pytest

from streamer.engine.records import Lines
from streamer.engine.spill_file import SpillFile
from streamer.kernel import kernel_in_use
from streamer.outputs.files.parquet import FILE_TYPE as PARQUET
from streamer.outputs.files.parquet_packing import read_streams
from streamer.outputs.sql.mysql import types
from streamer.outputs.sql.sqlite import types as sqlite
from streamer.tables.checking import checks
from streamer.tables.checking.checks import Rule
from streamer.tables.checking.values import EMPTY, Field
from streamer.tables.encoding.encoders import CopyRows, JsonArrays, JsonObjects, SqlTuples
from streamer.tables.encoding.grouping import WithId
from streamer.tables.inference.profiles import profile
from streamer.tables.inference.settling import Habits, Hints
from streamer.tables.inference.tables import TableProfiles
from streamer.tables.layout.dialect import Dialect, split_lines
from streamer.tables.layout.sampling import SampleRows
from streamer.tables.parsing.parser import CsvParser, Validator
from streamer.tables.schemas.table import Table
from streamer.tables.uniqueness import claim_buckets, keys

if kernel_in_use() == "python":
    pytest.skip("the kernel is not built: it needs a C compiler", allow_module_level=True)

from streamer.tables.kernels import _claims
from streamer.tables.parsing.compiled import CompiledCsvParser, parse_profiles

FIELDS = [
    *[Field("text")] * 4,
    Field("sized", min_length=2, max_length=4),
    Field("needed", required=True, missing=frozenset(["-1", "é"])),
    Field("choice", enum=frozenset(["1", "é"])),
    Field("pattern", pattern=r"\d*"),
    Field("integer", "integer"),
    Field("bounded", "integer", minimum="-5", exclusive_maximum="100"),
    Field("number", "number"),
    Field("between", "number", exclusive_minimum="-1", maximum="9.5"),
    Field("comma", "number", decimal_char=",", missing=frozenset(["0"])),
    Field("flag", "boolean"),
    Field("grouped", "number", decimal_char=",", group_char="."),
    Field("whole", "integer", group_char=","),
    Field("double", "number", is_double=True),
    Field("no codes", "number", refuses_codes=True),
    Field("empty is null", missing=frozenset([EMPTY])),
]
DECLARED = [
    "tinyint(4)",
    "bigint(20) unsigned",
    "decimal(4,2)",
    "decimal(2,2)",
    "double",
    "float",
    "varchar(3)",
    "tinytext",
]
COLUMNS = [
    *(types.column_of("c", sql) for sql in DECLARED),
    sqlite.column_of("c", "NUMERIC"),
    sqlite.column_of("c", "X"),
]
ODD = [*" \t\n\r\0\x1a\x1f\\',;é😀\xa0\x85\u2003\u3000\u200b\ufeff", "\r\n", '""']


FORMATS = {
    "date": [None, "%d/%m/%Y", "%m/%d/%y", "%Y%m%d", "%d-%b-%Y"],
    "time": [None, "%I:%M %p", "%H%M"],
    "datetime": [None, None, "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y%m%dT%H%M%S", "%Y-%m-%d"],
}
ISO = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "datetime": "%Y-%m-%d %H:%M:%S"}


def random_moment(rng, type, format, oddness):
    moment = datetime(rng.choice([1969, 2000, 2024, 2036, 2100] * 5 + [999, 9999]), 1, 1) + timedelta(
        seconds=rng.randrange(31_000_000)
    )
    text = moment.strftime(format or ISO[type].replace(" ", rng.choice(" T")))
    if not format and type != "date":
        text = rng.choice([text, text, text[:-3]]) + rng.choice(["", "", ".5", ".120", ".000", ".1234567"])
        zone = rng.choice(["", "Z", "+05:30", "-11:00", "-00:00", "+01", "-0330", " +0200", " UTC", " "])
        if rng.random() < oddness + 0.01:
            text += zone
    if rng.random() < oddness:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", "", "0", "3", "6", "9", "a"]) + text[at + 1 :]
    return text


def compare_moments(seed):
    rng = random.Random(seed)
    format = rng.choice(FORMATS[type := rng.choice([*FORMATS])])
    declared = [type, type, f"{type}(3)".replace("date(3)", "date"), "datetime(6)", "text"]
    column = rng.choice([None, sqlite.column_of("c", type), types.column_of("c", rng.choice(declared))])
    field = Field("f") if column and rng.random() < 0.2 else Field("f", type, format)
    if field.type == "datetime" and rng.random() < 0.3:
        field = Field("f", type, format, is_instant=True)
    validator = Validator((Rule(0, field, column),), (), JsonArrays((False,)))
    text = "".join(random_moment(rng, type, format, 0.4) + "\n" for _ in range(60))
    lines, plain = (
        Lines(text.encode(), range(1 << 32)),
        CsvParser(Dialect(";"), 1, 1 << 20, validator.validate),
    )
    assert CompiledCsvParser(plain, validator).parse(lines, True) == plain.parse(lines, True)


def random_double(rng):
    """A double as some program prints it, now and then with another last digit, which no double may have."""
    value = rng.choice(
        [
            rng.uniform(-200, 200),
            rng.random() * 10 ** rng.randint(-40, 22),
            2.0 ** rng.randint(-70, 70),
            struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))[0],
        ]
    )
    digits, e, exponent = (
        rng.choice(["{!r}", "{:.17g}", "{:.16g}", "{:.18e}", "{:.5g}"]).format(value).partition("e")
    )
    if rng.random() < 0.02:
        digits = digits[:-1] + rng.choice("1379")
    return digits + e + exponent


def compare_doubles(seed):
    rng = random.Random(seed)
    mark = rng.choice(".,")
    table, encoder = PARQUET.design(Table("t", (Field("f", "number", decimal_char=mark, is_double=True),)))
    texts = [random_double(rng) for _ in range(rng.choice([1, 3, 40]))]
    lines = Lines("".join(text.replace(".", mark) + "\n" for text in texts).encode(), range(1 << 32))
    validator = Validator(table.rules([0]), (), encoder)
    plain = CsvParser(Dialect(";"), 1, 1 << 20, validator.validate)
    parsed = CompiledCsvParser(plain, validator).parse(lines, True)
    assert parsed == plain.parse(lines, True)
    [stored] = read_streams(parsed.result.data)
    assert stored["f"].to_pylist() == [float(texts[start]) for start in parsed.result.starts]


def compare_profiles(seed):
    rng = random.Random(seed)
    format = rng.choice(FORMATS[type := rng.choice([*FORMATS])])
    generators = [
        lambda: random_moment(rng, type, format, rng.choice([0] * 50 + [1])),
        lambda: rng.choice(["{}", "{}", "${:,}", "{}.5", "0.{}"]).format(
            rng.randrange(10 ** rng.randrange(1, 5))
        ),
        lambda: f"{rng.randrange(3)}.{rng.choice(['1', '10', '25', '2', '125'])}",
        lambda: rng.choice(["true", "FALSE"]),
        lambda: "",
        lambda: random_double(rng),
        lambda: repr(rng.uniform(-200, 200)).replace(".", ","),
        lambda: f"{rng.randrange(99)}E{rng.randrange(20)}",
    ]
    odd = [
        "NA",
        "",
        "007",
        "1e5",
        "4.5E+15",
        "9" * 19,
        "1" * 17,
        "größe",
        "€5",
        "1.10",
        "-0",
        "2023-02-29",
        "inf",
    ]
    columns = [(rng.choice(generators), rng.choice([0, 0.01, 0.1])) for _ in range(3)]
    rows = (
        [rng.choice(odd) if rng.random() < odds else make() for make, odds in columns]
        for _ in range(rng.randrange(150))
    )
    lines = Lines("".join(";".join(row) + "\n" for row in rows).encode(), range(1 << 32))
    plain = CsvParser(Dialect(";"), 3, 1 << 20, profile)

    def proposed(parsed):
        table = TableProfiles("t")
        table.add_file("t.csv", ";", False, dict(zip(table.add_columns("abc"), parsed.result, strict=True)))
        return table.infer(Hints(None, None), Habits(), may_be_infinite=True).proposals

    assert proposed(parse_profiles(plain, lines, True)) == proposed(plain.parse(lines, True))


def random_cell(rng, oddness):
    if rng.random() < 0.1:
        return '"{}"'.format(
            "".join(rng.choices(["1", "0", "12", "345", "345", ",", ".", "-"], k=rng.randrange(6)))
        )
    if rng.random() < 0.6:
        text = "".join(rng.choices("000115999.-", k=rng.choice([0, 1, 1, 2, 3, 4, 5])))
    elif rng.random() < 0.3:
        text = rng.choice(["", "-"]) + str(rng.getrandbits(rng.randint(40, 66))) + rng.choice(["", ".5"])
    else:
        text = "".join(rng.choices([*ODD, *"1ab"], k=rng.randrange(4)))
    if rng.random() < oddness:
        return rng.choice([text, text + '"', f'"{text}', f'"{text}"x'])
    needs_quotes = any(c in text for c in '",;\t\r\n')
    return rng.choice(['"{}"', '"{}"  ', '"{}"\t'] if needs_quotes else ["{}", "{}", " {} ", '"{}"']).format(
        text
    )


class Packed(JsonArrays, frozen=True):
    """Takes the columns as Parquet's encoder does."""

    def encode(self, columns):
        return repr([(columns.packed(at), columns.present(at)) for at in range(len(self.bare))]).encode()

    def identities(self, columns, data):
        return columns.lines(self)


def compare_parsers(seed):
    rng = random.Random(seed)
    width, dialect = rng.randint(1, 4), Dialect(rng.choice(",;\t"), rng.random() < 0.7)
    is_exact = not dialect.trim and rng.random() < 0.5
    keeps_empty = is_exact or (width > 1 and rng.random() < 0.5)
    dialect = dialect._replace(
        fields=rng.choice([0, width, width + 1]), keeps_empty=keeps_empty, is_exact=is_exact
    )
    header_rows = rng.choice(
        [(), (("a", "b", "é", "1")[:width],), (("a",) * width, ("", "1", "0", "")[:width])]
    )
    positions = rng.sample([*range(width), None], rng.randint(1, min(width + 1, 3)))
    is_stored = rng.random() < 0.6
    rules = tuple(
        Rule(at, rng.choice(FIELDS), rng.choice(COLUMNS) if is_stored else None) for at in positions
    )
    bare = tuple(
        (rule.column.kind if is_stored else rule.field.type) not in ("text", "string") for rule in rules
    )
    names = tuple(f"n{at}{rng.choice(ODD)}" for at in range(len(rules) + 1))
    encodings = [
        JsonArrays(bare),
        SqlTuples(bare),
        CopyRows(bare),
        JsonObjects(names[1:], bare),
        JsonObjects(names, bare, 't"'),
        Packed(bare),
        WithId(JsonObjects(names[1:], bare), 0, False),
    ]
    validator = Validator(
        rules, rng.choice([(), ((0,),), (tuple(range(len(rules))),)]), rng.choice(encodings)
    )
    oddness = rng.choice([0, 0, 0.02])
    text = "".join(
        dialect.separator.join(
            random_cell(rng, oddness) for _ in range(rng.choice([width] * 6 + [0, 1, width + 1]))
        )
        + rng.choice(["\n", "\r\n", "\r"])
        for _ in range(rng.randrange(60))
    )
    lines, plain = (
        Lines(text.encode(), range(5, 1 << 32)),
        CsvParser(dialect, width, 1 << 20, validator.validate, header_rows=header_rows),
    )
    is_last = rng.random() < 0.5
    checks._cache.by_rule.clear()
    wanted = plain.parse(lines, is_last)
    for _ in range(2):  # the second time with values remembered
        assert CompiledCsvParser(plain, validator).parse(lines, is_last) == wanted
    sample = split_lines(text)
    with mock.patch.dict(os.environ, STREAMER_KERNEL="python"):
        slow = [vars(SampleRows(sample[at : at + 4], dialect)) for at in range(len(sample))]
    assert [vars(SampleRows(sample[at : at + 4], dialect)) for at in range(len(sample))] == slow


def compare_arrow(seed):
    rng = random.Random(seed)

    def digits(most):
        return str(rng.randrange(10 ** rng.randrange(most)))

    def moment():
        return datetime.min + timedelta(microseconds=rng.randrange(315537897600 * 10**6))

    generators = {
        "boolean": lambda: rng.choice(["true", "false"]),
        "integer": lambda: rng.choice("+- ") + digits(rng.choice([9, 21])),
        "number": lambda: (
            f"{rng.choice('+- ')}{digits(9)}.{digits(rng.choice([9, 21]))}{rng.choice(['', '', 'e2'])}"
        ),
        "date": lambda: moment().date().isoformat(),
        "datetime": lambda: (
            moment().isoformat()[: rng.choice([19, 21, 23, 26])] + rng.choice(["", "Z", "+02:00"])
        ),
        "string": lambda: random_cell(rng, 0),
    }
    fields = tuple(
        Field(type, type, scale=rng.choice([None, 0, 2, 9, 30])) for type in rng.sample([*generators], 2)
    )
    table, encoder = PARQUET.design(Table("t", fields))
    validator = Validator(table.rules([0, 1]), (), encoder)

    def value_or_null(field):
        value = generators[field.type]()
        return value if rng.random() < 0.8 else ""

    rows = [[value_or_null(field) for field in fields] for _ in range(rng.randrange(12))]
    lines = Lines("".join(",".join(row) + "\n" for row in rows).encode(), range(1 << 32))
    plain = CsvParser(Dialect(), 2, 1 << 20, validator.validate)
    assert CompiledCsvParser(plain, validator).parse(lines, True) == plain.parse(lines, True)


def test_typed_columns_are_those_of_arrows_casts():
    for seed in range(1500):
        compare_arrow(seed)


def compare_claims(seed):
    rng, fast, plain = random.Random(seed), _claims.PackedClaims(), keys.PackedClaims()
    digests = [keys.NO_KEY, *(rng.randbytes(16) for _ in range(200))]
    digests += [digest[:8] + rng.randbytes(8) for digest in digests[:50]]  # Each has the hash of another.
    spill_file = SpillFile(None)
    spilling = _claims.PackedClaims(spill_file, rng.randrange(6))
    for _ in range(30):
        claims = [rng.choice(digests) + rng.randbytes(16) for _ in range(rng.randint(1, 20))]
        joined = b"".join(claims)
        assert fast.add_free(joined) == spilling.add_free(joined) == list(plain.add_free(joined))
        for table in (fast, spilling, plain):
            table.remove(claims[0])
        assert list(map(fast.get, claims)) == list(map(spilling.get, claims)) == list(map(plain.get, claims))
    spill_file.close()
    held, filters = fast.held(), [bytearray(64), bytearray(64)]
    assert _claims.in_buckets(held) == claim_buckets.in_buckets.__wrapped__(held)
    assert sorted(b"".join(_claims.in_buckets(held))) == sorted(plain.held())
    _claims.mark(filters[0], held[:3200])
    claim_buckets.mark.__wrapped__(filters[1], held[:3200])
    assert filters[0] == filters[1]
    assert _claims.marked(filters[0], held) == claim_buckets.marked.__wrapped__(filters[1], held)


def test_the_last_zeros_after_a_decimal_comma_are_kept_by_both():
    compare_parsers(6672)  # This seed has 1,00 for a column of numbers.


@pytest.mark.parametrize("block", range(10))
def test_same_results_on_valid_and_damaged_input(block):
    for seed in range(300 * block, 300 * block + 300):
        compare_parsers(seed)
        compare_moments(seed)
        compare_doubles(seed)
        if seed % 3 == 0:
            compare_profiles(seed)
    compare_claims(block)
