"""The same results as a validating `CsvParser`, with the kernel doing all that is ordinary."""

import math
from array import array
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from streamer.engine.records import MAX_RECORD_BYTES, Lines, Parsed
from streamer.tables._kernel import Grid
from streamer.tables.cells import MAX_CELLS, RecordText
from streamer.tables.checks import Rule, check, remember, remembered
from streamer.tables.columns import INT64
from streamer.tables.encoders import LineEncoder
from streamer.tables.parser import CsvParser, Rows, Validator


class Shortcut(NamedTuple):
    """Which values of a column are valid and final as they stand. It may leave out any that are."""

    required: bool
    never: bytes  # for each first byte, whether such a value is left out
    is_text: bool = False  # of `low` to `high` bytes
    is_number: bool = False  # from `low` to `high`, with at most these digits
    low: int = INT64[0]
    high: int = INT64[1]
    before: int = 18
    after: int = 30
    total: int = 48


@lru_cache(maxsize=10_000)
def shortcut(rule: Rule) -> Shortcut:
    _, field, column = rule
    firsts = {value.encode()[0] for value in field.missing}
    none = Shortcut(
        field.required or field.keeps_empty or bool(column and column.required),
        bytes(b in firsts for b in range(256)),
    )
    if field.format or field.pattern is not None or field.enum is not None:
        return none
    if field.type == "string" and (column is None or column.is_plain_text):
        limits = (field.max_length, *((column.max_chars, column.max_bytes) if column else ()), INT64[1])
        least = min(4 * (field.min_length or 0) - 3, INT64[1])  # A character has up to four bytes.
        return none._replace(
            is_text=True, low=max(0, least), high=max(0, min(n for n in limits if n is not None))
        )

    is_numeric = field.type in ("integer", "number") or (field.type == "string" and column is not None)
    if not is_numeric or field.min_length or field.max_length is not None or field.group_char:
        return none
    if column and (column.kind not in ("integer", "number") or column.float_bits == 32):
        return none
    low, high = (column and column.range) or INT64
    lows = [(field.minimum, math.ceil, 0), (field.exclusive_minimum, math.floor, 1)]
    highs = [(field.maximum, math.floor, 0), (field.exclusive_maximum, math.ceil, -1)]
    low = max([low, INT64[0], *(whole(Decimal(bound)) + step for bound, whole, step in lows if bound)])
    high = min([high, INT64[1], *(whole(Decimal(bound)) + step for bound, whole, step in highs if bound)])
    if low > high:
        return none
    number = none._replace(is_number=True, low=low, high=high)
    if column and column.kind == "number":
        before, after = column.digits or (15, 15)
        number = number._replace(before=before, after=min(after, 30), total=15 if column.float_bits else 48)
    is_whole = field.type == "integer" or field.decimal_char != "." or (column and column.kind == "integer")
    return number._replace(
        after=0 if is_whole else min(number.after, 2) if field.doubts_point else number.after
    )


class _GridColumns(NamedTuple):
    grid: Grid
    positions: list[int]  # -1 for a column that is all nulls

    def column(self, at: int) -> list[str]:
        return self.grid.column(self.positions[at])

    def packed(self, at: int) -> tuple["array[int]", bytes]:
        return self.grid.packed(self.positions[at])

    def lines(self, encoder: LineEncoder) -> bytes:
        return self.grid.render(encoder.template(), self.positions)


class CompiledCsvParser(NamedTuple):
    plain: CsvParser[Rows]
    validator: Validator

    def parse(self, lines: Lines, is_last: bool) -> Parsed[Rows]:
        dialect, width, budget = self.plain[:3]
        separator, size = dialect.separator, len(lines.data)
        is_ordinary = separator.isascii() and separator != " " and not dialect.is_mended and lines.is_utf8
        has_nulls = any(null.encode() in lines.data for null in dialect.nulls)
        if (
            size <= min(budget, MAX_RECORD_BYTES)
            and is_ordinary
            and dialect.is_standard_for(lines.data)
            and not has_nulls
        ):
            grid = Grid(lines.data, width)
            is_split = grid.split(ord(separator), dialect.trim, dialect.fields, max(MAX_CELLS, size))
            if is_split and not (separator == "\t" and grid.stops):
                return self._validate(grid, lines)
        return self.plain.parse(lines, is_last)

    def _validate(self, grid: Grid, lines: Lines) -> Parsed[Rows]:
        rules = self.validator.rules
        text = RecordText(lines, grid.stops)
        rejects = [text.reject_ragged(*row, self.plain.width, self.plain.dialect) for row in grid.ragged_rows]
        invalid: set[int] = set()
        for rule in rules:
            if rule.position is None:
                problems = check(rule, [""] * len(grid.starts)).problems
            else:
                rows, values = grid.suspects(rule.position, shortcut(rule), remembered(rule))
                checked = check(rule, values)
                remember(rule, values, checked)
                if checked.values is not values:
                    grid.replace(rule.position, rows, checked.values)
                problems = {rows[at]: problem for at, problem in checked.problems.items()}
            for row in problems.keys() - invalid:
                rejects.append(text.reject_value(grid.starts[row], rule.field.name, problems[row]))
            invalid.update(problems)
        grid.drop(invalid)
        positions = [-1 if rule.position is None else rule.position for rule in rules]
        result = self.validator.rows(
            _GridColumns(grid, positions), lines, grid.starts, grid.stops, grid.padded
        )
        return Parsed(len(lines.data), grid.lines, len(grid.starts), sorted(rejects), result)
