"""Checks a whole column of values at once.

Quick tests over the column pick out its *suspects*: values that may be invalid, or not yet in their
*final spelling*, the text that the destination is given (such as 7 for +007). Only the suspects go through the rules
in `values.py` and `schemas/columns.py`.
"""

from decimal import Decimal
from functools import lru_cache
from itertools import compress, count, filterfalse
from typing import NamedTuple

from streamer.names import shortened
from streamer.tables.checking.patterns import mismatches
from streamer.tables.checking.values import (
    EMPTY,
    JSON_FORMATS,
    STRING_FORMATS,
    Field,
    InvalidError,
    canonical,
    constrain,
)
from streamer.tables.schemas.columns import INT64, Column, fit, spell_non_finite

_PLAIN_INTEGER = "0|-?[1-9][0-9]{0,17}"  # Any 18 digits fit in 64 bits.
# The limits of `_SpellingCache`.
_REMEMBERED_VALUES = 400_000  # for all columns together
_REMEMBERED_RULES = 10_000
_REMEMBERED_LENGTH = 40  # characters in the longest value that is remembered
_SHOWN_LENGTH = 60  # characters of a value that a message shows


class Rule(NamedTuple):
    """Says where one output column comes from, and what its values must satisfy."""

    position: int | None  # among the file's columns; None if the file lacks it
    field: Field
    column: Column | None = None  # in the destination, if that has types


class Checked(NamedTuple):
    """A column after its check."""

    values: list[str]  # The valid ones are in their final spelling.
    problems: dict[int, str]  # by row index, a message for each invalid value


class _SpellingCache:
    """Keeps the final spelling of valid values, since dates and codes come again and again."""

    def __init__(self) -> None:
        self.by_rule: dict[Rule, dict[str, str]] = {}
        self.size = 0

    def for_rule(self, rule: Rule) -> dict[str, str]:
        """Returns one rule's spellings. The whole cache is emptied first if it has grown too large."""
        if self.size > _REMEMBERED_VALUES or len(self.by_rule) > _REMEMBERED_RULES:
            self.by_rule = {}
            self.size = 0
        return self.by_rule.setdefault(rule, {})


_cache = _SpellingCache()


def remembered(rule: Rule) -> dict[str, str]:
    """Returns valid values that this process has met under a rule, each with its final spelling."""
    return _cache.for_rule(rule)


def remember(rule: Rule, values: list[str], checked: Checked) -> None:
    """Adds a column's valid values to those that are `remembered`, if they are short and keep repeating."""
    sample = values[:500]
    is_repetitive = 2 * len(set(sample)) < len(sample)
    if not is_repetitive or max(map(len, values)) > _REMEMBERED_LENGTH:
        return
    spellings = dict(zip(values, checked.values, strict=True))
    for row in checked.problems:
        spellings.pop(values[row], None)
    _cache.for_rule(rule).update(spellings)
    _cache.size += len(spellings)


def check(rule: Rule, values: list[str]) -> Checked:
    """Checks a column's values, and puts the valid ones in their final spelling.

    The list that is given is never modified, and may be returned as it is if no value changes.
    """
    _, field, column = rule
    takes_text = field.type == "string" and (column is None or column.kind == "text")
    is_in_file = rule.position is not None  # A column that the file lacks is all nulls.
    empty_spellings = []  # what stands for an empty string among the values
    if takes_text and is_in_file:
        if field.keeps_empty and "" in values:
            empty_spellings.append("")
        if EMPTY not in field.missing and EMPTY in values:
            empty_spellings.append(EMPTY)
    if not empty_spellings:
        return _check_values(rule, values)
    rows = [row for row, value in enumerate(values) if value in empty_spellings]
    checked = _check_values(rule, ["" if value == EMPTY else value for value in values])
    return _with_empty_strings(rule, rows, checked)


def _with_empty_strings(rule: Rule, rows: list[int], checked: Checked) -> Checked:
    """Checks some rows again, as empty strings rather than as nulls. Each becomes the marker `EMPTY`."""
    problem = None
    try:
        _final_spelling(rule.field, rule.column, "")
    except InvalidError as error:
        problem = _problem_message("", str(error))
    final_values, problems = checked
    for row in rows:
        final_values[row] = EMPTY
        problems.pop(row, None)
        if problem:
            problems[row] = problem
    return checked


def _check_values(rule: Rule, values: list[str]) -> Checked:
    """Checks a column, and takes every empty value for a null."""
    _, field, column = rule
    if field.missing and not field.missing.isdisjoint(values):
        values = ["" if value in field.missing else value for value in values]

    problem_by_value: dict[str, str] = {}
    is_required = field.required or (column is not None and column.required)
    if is_required and "" in values:
        problem_by_value[""] = "a value is required"
    problem_by_value |= _pattern_problems(field, values)

    suspects = _field_suspects(field, values)
    if column and not isinstance(suspects, _AllValues):
        suspects |= _column_suspects(column, values)
    suspects.difference_update(problem_by_value, [""])

    cached_spellings = _cache.for_rule(rule)
    uncached_spellings = {}
    for value in suspects.difference(cached_spellings):
        try:
            spelling = _final_spelling(field, column, value)
        except InvalidError as error:
            problem_by_value[value] = _problem_message(value, str(error))
            continue
        if len(value) <= _REMEMBERED_LENGTH:
            cached_spellings[value] = spelling
            _cache.size += 1
        else:
            uncached_spellings[value] = spelling

    problem_by_row = {}
    if problem_by_value:
        invalid_rows = compress(count(), map(problem_by_value.__contains__, values))
        problem_by_row = {row: problem_by_value[values[row]] for row in invalid_rows}
    has_valid_suspects = uncached_spellings or not cached_spellings.keys().isdisjoint(suspects)
    if has_valid_suspects:
        spellings = cached_spellings | uncached_spellings if uncached_spellings else cached_spellings
        values = list(map(spellings.get, values, values))  # A value with no entry stays as it is.
    return Checked(values, problem_by_row)


def _final_spelling(field: Field, column: Column | None, value: str) -> str:
    """Takes one value through all the rules. Raises InvalidError."""
    may_be_non_finite = field.type != "integer" and not field.is_bounded
    if column and may_be_non_finite and (non_finite := spell_non_finite(column, value.strip())):
        return non_finite
    spelling = canonical(field, value)
    constrain(field, spelling)
    if column is None:
        return spelling
    # As in the kernel, a plain decimal keeps its digits whatever its marks were, so 1,50 is written as 1.50.
    if column.kind == "number" and not _column_suspects(column, [spelling]):
        return spelling
    return fit(column, spelling)


def _pattern_problems(field: Field, values: list[str]) -> dict[str, str]:
    """Returns a message for each value that does not match the field's string format or its pattern."""
    problems = {}
    if field.type == "string" and field.format in STRING_FORMATS:
        reason = f"is not a valid {field.format}"
        for value in mismatches(STRING_FORMATS[field.format], values):
            problems[value] = _problem_message(value, reason)
    if field.pattern is not None:
        reason = f"does not match {field.pattern}"
        for value in mismatches(field.pattern, values):
            problems[value] = _problem_message(value, reason)
    return problems


def _problem_message(value: str, reason: str) -> str:
    shown = shortened(value.replace(EMPTY, ""), _SHOWN_LENGTH)
    return f'"{shown}" {reason}'


class _AllValues(set[str]):
    """A set of suspects that has every value of its column, so that no further test can add to it."""


def _field_suspects(field: Field, values: list[str]) -> set[str]:
    """Returns the values that the schema's field might reject or respell."""
    if field.type == "string" and field.format not in JSON_FORMATS:
        suspects = _outside_lengths(values, field.min_length, field.max_length)
        if field.enum is not None:
            suspects |= set(values) - field.enum
        return suspects
    if field.type not in ("integer", "number") or field.enum is not None:
        return _AllValues(values)

    if field.is_double and field.decimal_char != ".":
        pattern = _decimal_pattern(before=15, after=0, total=15)
    elif field.type == "integer" or field.decimal_char != ".":
        pattern = _PLAIN_INTEGER
    else:
        # `doubts_point` means that a point may stand between thousands. Three decimals, as in 4.100, are then suspect.
        after = 2 if field.doubts_point else 30
        pattern = _decimal_pattern(before=18, after=after, total=15 if field.is_double else 48)
    lows = [Decimal(bound) for bound in (field.minimum, field.exclusive_minimum) if bound is not None]
    highs = [Decimal(bound) for bound in (field.maximum, field.exclusive_maximum) if bound is not None]
    suspects = mismatches(pattern, values)
    return _with_outliers(values, suspects, max(lows, default=None), min(highs, default=None))


def _column_suspects(column: Column, values: list[str]) -> set[str]:
    """Returns the values that the destination's column might reject or respell."""
    if column.is_plain_text:
        limits = []
        if column.max_chars is not None:
            limits.append(column.max_chars)
        if column.max_bytes is not None:
            limits.append(column.max_bytes // 4)  # A character has up to four bytes.
        return _outside_lengths(values, least=None, most=min(limits, default=None))
    if column.kind == "integer":
        suspects = mismatches(_PLAIN_INTEGER, values)
        if column.range and column.range != INT64:  # A plain integer is always within INT64.
            return _with_outliers(values, suspects, *column.range)
        return suspects
    if column.kind == "number" and column.takes_plain_decimals:
        before, after = column.digits or (15, 15)  # A double keeps any number of up to 15 digits.
        total = 15 if column.float_bits else before + after
        return mismatches(_decimal_pattern(before, after, total), values)
    return set(values)  # There is no quick test for any other column.


@lru_cache
def _decimal_pattern(before: int, after: int, total: int) -> str:
    """Builds a pattern for canonical decimals with at most so many digits before the point, after it and in all."""

    def fraction(whole_digits: int) -> str:
        most = min(after, total - whole_digits)
        return rf"(?:\.[0-9]{{1,{most}}})?" if most > 0 else ""

    alternatives = ["0" + fraction(0)]
    for whole_digits in range(1, min(before, total, 18) + 1):
        alternatives.append(f"[1-9][0-9]{{{whole_digits - 1}}}" + fraction(whole_digits))
    return "-?(?:" + "|".join(alternatives) + ")"


def _outside_lengths(values: list[str], least: int | None, most: int | None) -> set[str]:
    """Returns the values that have fewer characters than `least`, or more than `most`."""
    suspects = set()
    if most is not None and max(map(len, values), default=0) > most:
        suspects |= {value for value in values if len(value) > most}
    if least is not None and min(map(len, values), default=least) < least:
        suspects |= {value for value in values if len(value) < least}
    return suspects


def _with_outliers(
    values: list[str], suspects: set[str], low: Decimal | int | None, high: Decimal | int | None
) -> set[str]:
    """Adds the numbers that are at or beyond a bound to `suspects`, and returns that set.

    Each value that is not yet a suspect must be a plain number or empty. The numbers are compared as floats.
    That misses no outlier: rounding may move one onto a bound, but never inside it.
    """
    if low is None and high is None:
        return suspects
    number_texts = values
    if suspects or "" in values:
        number_texts = list(filterfalse((suspects | {""}).__contains__, values))
    numbers = list(map(float, number_texts))
    if not numbers:
        return suspects
    if low is not None and min(numbers) <= float(low):
        is_too_low = float(low).__ge__
        suspects.update(compress(number_texts, map(is_too_low, numbers)))
    if high is not None and max(numbers) >= float(high):
        is_too_high = float(high).__le__
        suspects.update(compress(number_texts, map(is_too_high, numbers)))
    return suspects
