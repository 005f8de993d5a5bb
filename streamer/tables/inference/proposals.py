"""Proposes a Table Schema field for a column, with a type that every value fits and that loses nothing.

A column may come from several files, each of which spells its values in its own way. Fields are given as JSON.
If a column looks typed but must stay text, the field's description says why. A description also says what a type
loses or assumes, such as the currency sign of a number.
"""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from streamer.errors import StreamerError
from streamer.tables.checking.values import FIXED_DIGITS, LAST_SURE_YEAR
from streamer.tables.inference.numbers import USUAL_MARKS, Marks, NumberProfile, Seen
from streamer.tables.inference.profiles import LETTERS, Profile, Spelling
from streamer.tables.inference.settling import Settled
from streamer.tables.inference.wanted import Wanted

FieldJson = dict[str, Any]

_STORAGE_LENGTHS = (50, 255, 1000, 16_000)  # the sizes, in characters, that may be proposed for a text column
_MOST_DECIMALS = 30  # in MySQL's DECIMAL
_SHORT_DATE_FORMAT = re.compile(r"%[dmy]\W%[dm]\W%[dy]")  # three numbers of two digits, as in 20-11-33
_WORDS_FOR_CODES = re.compile(r"code\b|\b(?:id|no|nr|num|number|ref|reference|sku|sort|ver|version)\b")
_WORDS_FOR_DATES = re.compile(r"date|\b(?:day|dt)\b")
_ANY_BOOLEAN = {"trueValues": ["true", "t", "1"], "falseValues": ["false", "f", "0"]}


class Proposal(NamedTuple):
    shared: FieldJson  # what holds for all of the column's files
    spellings: list[FieldJson]  # for each file, the keys that say how its values are written
    refuses_codes: bool = False  # the value of `Field.refuses_codes`

    def for_file(self, index: int) -> FieldJson:
        return self.shared | self.spellings[index] if self.spellings else self.shared

    @property
    def is_spelled_alike(self) -> bool:
        return all(spelling == self.spellings[0] for spelling in self.spellings)


class ColumnFacts(NamedTuple):
    """All that a column's type is chosen from."""

    name: str
    files: Sequence[Settled]  # the column in each of its table's files, which is empty where a file lacks it
    has_only_commas: (
        bool  # Commas separate the fields of all those files, so a decimal point goes without saying.
    )
    may_be_infinite: bool  # whether the output can hold an infinity
    near_miss: str = ""  # a note on the value that keeps the column from a type that most of its values have

    @property
    def whole(self) -> Profile:
        return reduce(Profile.merge, (file.profile for file in self.files), Profile())

    @property
    def doubt(self) -> str:
        return next((file.doubt for file in self.files if file.doubt), "")


def propose(column: ColumnFacts) -> Proposal:
    """Proposes the type that a column's values show."""
    whole = column.whole
    types = {file.profile.type for file in column.files if file.profile.has_values}
    if not types or None in types or whole.is_partial:
        return as_text(column, column.near_miss)
    if len(types) > 1:
        return as_text(
            column, f"Its files disagree: they have {' and '.join(sorted(map(str, types)))} values."
        )
    if column.doubt:
        return as_text(column, column.doubt)
    if whole.has_infinity and not (whole.numbers and column.may_be_infinite):
        return as_text(
            column, "It has an infinity, which only a number in PostgreSQL, SQLite or Parquet can be."
        )
    if types == {"number"}:
        assert whole.numbers
        proposal = _propose_numbers(column, whole.numbers)
    else:
        proposal = _propose_boolean_or_moment(column, whole)
    return _with_nulls(proposal, whole) if proposal.shared["type"] != "string" else proposal


def as_text(column: ColumnFacts, note: str = "") -> Proposal:
    field: FieldJson = {"name": column.name, "type": "string"}
    if note:
        field["description"] = note
    # The column gets at least twice the room that it needs, for longer values in later files.
    longest = column.whole.longest
    if roomy_lengths := [length for length in _STORAGE_LENGTHS if 2 * longest <= length]:
        field["storage"] = {"length": roomy_lengths[0]}
    return Proposal(field, spellings=[])


def propose_as(column: ColumnFacts, wanted: Wanted) -> Proposal:
    """Proposes how to read a column as the type that it must have. Values that do not fit will be rejected.

    Raises StreamerError if the column can be read in two ways.
    """
    if wanted.type == "string":
        return as_text(column)
    if column.doubt:
        raise StreamerError(f'column "{column.name}" cannot be read as {wanted.type}. {column.doubt}')
    whole = column.whole
    has_booleans = any(file.profile.type == "boolean" for file in column.files)
    if wanted.column and wanted.type in ("boolean", "time") and not (whole.has_values and whole.type):
        proposal = as_text(column)  # The database takes more spellings of these than we know.
    elif has_booleans or wanted.type == "boolean":
        proposal = Proposal({"name": column.name, "type": "boolean", **_ANY_BOOLEAN}, spellings=[])
    elif wanted.type in ("integer", "number", "double", "year"):
        proposal = _numbers_as(column, whole, wanted)
    else:
        proposal = _moments_as(column, whole, wanted)
    return _with_nulls(proposal, whole)


def _with_nulls(proposal: Proposal, whole: Profile) -> Proposal:
    if not whole.nulls:
        return proposal
    return proposal._replace(shared=proposal.shared | {"missingValues": ["", *sorted(whole.nulls)]})


# Booleans, dates and times


def _chosen_spellings(column: ColumnFacts) -> list[Spelling | None]:
    """Picks a spelling for each file: one that all of them fit, if there is one. None is for a file that has none."""

    def preference(spelling: Spelling) -> tuple[str, str]:
        """Sorts the default spelling first, and %b before %B. "%A" is used only because it sorts before "%B"."""
        format = spelling.format or ""
        return format.replace("%b", "%A"), format

    shared = column.whole.spellings
    return [min(shared or file.profile.spellings, key=preference, default=None) for file in column.files]


def _spelling_keys(spelling: Spelling | None) -> FieldJson:
    if not (spelling and spelling.format):
        return {}
    if spelling.format == LETTERS:
        return {"trueValues": ["t"], "falseValues": ["f"]}
    return {"format": spelling.format}


def _propose_boolean_or_moment(column: ColumnFacts, whole: Profile) -> Proposal:
    chosen = _chosen_spellings(column)
    spellings = [spelling for spelling in chosen if spelling]
    formats = {spelling.format for spelling in spellings}
    has_one_letter = formats == {LETTERS} and len(whole.letters) < 2
    could_be_scores = formats == {"%H:%M"} and whole.longest < len("18:33")  # such as 1:10 and 3:25
    if has_one_letter or could_be_scores:
        return as_text(column)
    has_short_dates = any(_SHORT_DATE_FORMAT.fullmatch(format or "") for format in formats)
    if has_short_dates and _is_named_as_code(column.name):
        return as_text(
            column, "Its values could be dates, but its name suggests codes. For dates, give --type."
        )
    if len({spelling.is_instant for spelling in spellings}) > 1:
        return as_text(column, "Its times have a zone in some files, and none in others.")
    field: FieldJson = {"name": column.name, "type": spellings[0].type}
    if spellings[0].is_instant:
        field["storage"] = {"type": "instant"}
    if any("%y" in (format or "") for format in formats):
        field["description"] = f"Years of two digits are taken to be from 1969 to {LAST_SURE_YEAR}."
    return Proposal(field, [_spelling_keys(spelling or spellings[0]) for spelling in chosen])


def _is_named_as_code(name: str) -> bool:
    """Tells whether a column's name is like "Sort Code", "part_no" or "appVersion", and does not speak of a date."""
    words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return bool(_WORDS_FOR_CODES.search(words)) and not _WORDS_FOR_DATES.search(words)


def _moments_as(column: ColumnFacts, whole: Profile, wanted: Wanted) -> Proposal:
    field: FieldJson = {"name": column.name, "type": "datetime" if wanted.type == "instant" else wanted.type}
    are_all_instants = any(spelling.is_instant for spelling in whole.spellings) and not whole.is_partial
    if wanted.type == "instant" or (wanted.type == "datetime" and are_all_instants):
        field["storage"] = {"type": "instant"}
    spellings = []
    for spelling in _chosen_spellings(column):
        # Only `any` checks the century of each value, which a partial profile has not done.
        is_known = spelling and not (whole.is_partial and "%y" in (spelling.format or ""))
        spellings.append(_spelling_keys(spelling) if is_known else {"format": "any"})
    return Proposal(field, spellings)


# Numbers


class _ChosenMarks(NamedTuple):
    spellings: list[FieldJson]  # as in `Proposal`
    before: int  # the most digits before the decimal mark, in any file
    after: int


def _chosen_marks(column: ColumnFacts) -> _ChosenMarks:
    """Picks the marks for each file: those that all of them fit, if there are any."""
    whole = column.whole
    shared = whole.numbers.sizes if whole.numbers else {}
    chosen: list[Marks | None] = []
    before = after = 0
    for file in column.files:
        sizes = shared or (file.profile.numbers.sizes if file.profile.numbers else {})
        marks = min(sizes, key=USUAL_MARKS.index, default=None)
        chosen.append(marks)
        if marks:
            before, after = max(before, sizes[marks][0]), max(after, sizes[marks][1])

    spellings: list[FieldJson] = []
    for marks in chosen:
        keys: FieldJson = {}
        if marks:
            goes_without_saying = marks.decimal == "." and column.has_only_commas
            if not goes_without_saying and (after or marks.group):
                keys["decimalChar"] = marks.decimal
            if marks.group:
                keys["groupChar"] = marks.group
        spellings.append(keys)
    return _ChosenMarks(spellings, before, after)


def _mixed_affixes(numbers: NumberProfile) -> str:
    """Names the affixes of a column if it has several, and otherwise returns an empty string."""
    affixes = numbers.affixes - {""}
    # Beside 5%, a bare 0.05 could mean the same or a hundredth of it. A currency sign may simply be left out.
    if len(affixes) > 1 or numbers.affixes == {"%", ""}:
        return " and ".join(affix or "bare numbers" for affix in sorted(numbers.affixes))
    return ""


def _affix_keys(numbers: NumberProfile) -> FieldJson:
    keys: FieldJson = {}
    if Seen.DRESSED in numbers.seen:
        keys["bareNumber"] = False
    if affix := max(numbers.affixes):
        keys |= {"affix": affix, "description": f"In {affix}, which is left out of the values."}
    return keys


def _number_storage(numbers: NumberProfile, marks: _ChosenMarks, has_infinity: bool) -> FieldJson:
    fits_decimal = marks.before + marks.after <= FIXED_DIGITS and marks.after <= _MOST_DECIMALS
    # A program that prints doubles will print one with more decimals in its next file.
    is_computed = Seen.COMPUTED in numbers.seen and Seen.BEYOND_DOUBLE not in numbers.seen
    if has_infinity or is_computed or not fits_decimal:
        return {"type": "double"}
    roomy_before = max(
        10, marks.before + 4
    )  # The column gets spare digits, for larger values in later files.
    return {"precision": min(FIXED_DIGITS, roomy_before + marks.after), "scale": marks.after}


def _propose_numbers(column: ColumnFacts, numbers: NumberProfile) -> Proposal:
    marks = _chosen_marks(column)
    has_infinity = column.whole.has_infinity
    is_integer = not (marks.after or Seen.EXPONENT in numbers.seen or has_infinity)
    if doubt := _first_doubt(numbers, is_integer, marks.after):
        return as_text(column, doubt)
    field = {"name": column.name, "type": "integer" if is_integer else "number", **_affix_keys(numbers)}
    if not is_integer:
        field["storage"] = _number_storage(numbers, marks, has_infinity)
    return Proposal(field, marks.spellings)


def _first_doubt(numbers: NumberProfile, is_integer: bool, decimals: int) -> str | None:
    """Returns a note on why numbers of up to so many decimals must stay text, or None if they need not."""
    seen = numbers.seen
    if mixture := _mixed_affixes(numbers):
        return f"It mixes {mixture}. To drop the signs, make it a number with bareNumber false."
    if Seen.LEADING_ZERO in seen:
        return "It has leading zeros or plus signs, which a number would lose. If they do not matter, give --type."
    if numbers.has_codes:
        return "It has what look like codes, such as 12E3. If they are numbers with exponents, give --type."
    if Seen.ROUNDED_ID in seen and Seen.FRACTION not in seen:
        return "It has what look like long ids that a spreadsheet has rounded. If they are not, give --type."
    if Seen.OVER_64_BITS in seen:
        return "It has integers of over 64 bits. To read them as numbers, give it a type and a maximum."
    if Seen.BEYOND_DOUBLE in seen and not is_integer:
        return "It has more digits than some outputs keep. For JSON, MySQL or PostgreSQL, give --type."
    if decimals > 2 or Seen.NEGATIVE in seen:  # These are measurements, and no versions.
        return None
    if versions := [version for version in numbers.versions if version + b"0" in numbers.versions]:
        version = min(versions).decode()
        return f"It has {version} beside {version}0, as versions do. If they are equal, give --type."
    return None


def _numbers_as(column: ColumnFacts, whole: Profile, wanted: Wanted) -> Proposal:
    numbers = whole.numbers
    marks = _chosen_marks(column)
    field: FieldJson = {"name": column.name, "type": "number" if wanted.type == "double" else wanted.type}
    if numbers and not _mixed_affixes(numbers):
        field |= _affix_keys(numbers)
    if wanted.column:
        looks_like_codes = numbers and (Seen.LEADING_ZERO in numbers.seen or numbers.has_codes)
        return Proposal(field, marks.spellings, refuses_codes=whole.is_partial or bool(looks_like_codes))
    if wanted.type == "double":
        field["storage"] = {"type": "double"}
    elif wanted.type == "number" and numbers and marks.after and not whole.is_partial:
        storage = _number_storage(numbers, marks, whole.has_infinity)
        is_double = (
            "type" in storage or Seen.COMPUTED in numbers.seen
        )  # whose sizes the kernel does not measure
        would_lose_digits = is_double and Seen.BEYOND_DOUBLE in numbers.seen
        if not would_lose_digits:
            field["storage"] = storage
    return Proposal(field, marks.spellings)
