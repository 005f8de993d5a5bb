"""Finds the value that keeps a column from a type which most of its values have."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamer.engine.records import Lines
from streamer.names import shortened
from streamer.tables.checking.spellings import formats_for
from streamer.tables.checking.values import EMPTY
from streamer.tables.inference.profiles import Profile, profile_of
from streamer.tables.inference.wanted import kind_of_value
from streamer.tables.parsing.cells import Cells
from streamer.tables.parsing.parser import CsvParser

_STRETCH_BYTES = 1 << 15  # A chunk is searched by stretches of about this size, since most misses come early.
_is_ip_address = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}").fullmatch
_PLURALS = {"boolean": "booleans", "date": "dates or times", "number": "numbers"}


class Miss(NamedTuple):
    place: int  # where its row was read, as `Lines.places` gives that
    value: str


def usual_kind(sample: Sequence[str]) -> str | None:
    """Returns the kind, other than text, that over half of these values have. Nulls do not count."""
    kinds = Counter("text" if _is_ip_address(value) else kind_of_value(value) for value in sample)
    del kinds[""]
    return next((kind for kind in _PLURALS if 2 * kinds[kind] > kinds.total()), None)


def first_misses(parser: CsvParser[Any], lines: Lines, before: Mapping[int, Profile]) -> dict[int, Miss]:
    """Finds, for some columns of a chunk, the first value with which the column fits no type.

    `before` has, by position, the profile of each such column in the rows above the chunk.
    """
    profiles = dict(before)
    misses: dict[int, Miss] = {}
    while profiles and lines.data:
        cells = Cells(
            lines,
            parser.dialect,
            parser.width,
            is_last=True,
            budget=_STRETCH_BYTES,
            header_rows=parser.header_rows,
        )
        for position, profile in list(profiles.items()):
            column = cells.columns[position]
            profiles[position] = profile.merge(profile_of(column))
            if profiles[position].is_text:
                value = _first_miss(profile, list(dict.fromkeys(column)))
                misses[position] = Miss(lines.places[cells.starts[column.index(value)]], value)
                del profiles[position]
        lines = Lines(lines.data[cells.consumed :], lines.places[cells.lines :])
    return misses


def _first_miss(before: Profile, values: list[str]) -> str:
    """Halves the values, which together turn the profile into one of text, down to the first that does."""
    while len(values) > 1:
        middle = len(values) // 2
        with_first_half = before.merge(profile_of(values[:middle]))
        if with_first_half.is_text:
            values = values[:middle]
        else:
            before, values = with_first_half, values[middle:]
    return values[0]


def describe(kind: str, value: str, source: str, line: int) -> str:
    """Words the note for a column whose values are mostly of this kind."""
    formats = formats_for("date", value) + formats_for("datetime", value)
    has_short_year = any("%y" in format for format in formats)
    reason = ", which is no date or could be in either century" if has_short_year else ""
    shown = shortened(value.replace(EMPTY, ""), 60)
    return (
        f'It looks like {_PLURALS[kind]}, but line {line} of {source} has "{shown}"{reason}. '
        "With --type, only the rows that do not fit are rejected."
    )
