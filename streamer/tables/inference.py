"""Proposing a Table Schema: only types that every value fits, and that lose nothing."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from streamer.engine.records import Lines
from streamer.tables.cells import Cells
from streamer.tables.checks import Rule, check
from streamer.tables.columns import INT64, Column
from streamer.tables.patterns import mismatches
from streamer.tables.values import DEFAULT_SCALE, FIXED_DIGITS, Field


class _Guess(NamedTuple):
    shape: str  # keeps out what the type would take but respell, such as 0042 and +1
    field: Field
    column: Column | None = None


def _spelled_dates() -> Iterable[_Guess]:
    parts = {"%Y": "[0-9]{4}", "%m": "[0-9]{1,2}", "%d": "[0-9]{1,2}", "%H": "[0-9]{1,2}"}
    parts |= {"%M": "[0-9]{2}", "%S": "[0-9]{2}"}
    for mark in "/.-":
        for order in ("%d %m %Y", "%m %d %Y", "%Y %m %d"):
            for clock in ("", " %H:%M", " %H:%M:%S"):
                format = order.replace(" ", mark) + clock
                shape = re.sub("%.", lambda part: parts[part[0]], format.replace(".", r"\."))
                yield _Guess(shape, Field("", "datetime" if clock else "date", format))


_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_GUESSES = (
    _Guess("0|-?[1-9][0-9]*", Field("", "integer"), Column("", "", "integer", range=INT64)),
    *(
        _Guess(
            r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]*)\.[0-9]+",
            Field("", "number", scale=None if scale == DEFAULT_SCALE else scale),
            Column("", "", "number", digits=(FIXED_DIGITS - scale, scale), float_bits=64),
        )
        for scale in (DEFAULT_SCALE, 24, 30, 3)
    ),
    _Guess("(?i:true|false)", Field("", "boolean")),
    _Guess(_DAY, Field("", "date")),
    _Guess(f"{_DAY}[T ]{_CLOCK}Z?", Field("", "datetime")),
    _Guess(_CLOCK, Field("", "time")),
    *_spelled_dates(),
)

Fits = frozenset[int] | None  # the guesses that a column's values fit; None while it has no values


def profile(cells: Cells, lines: Lines) -> list[Fits]:
    return [_fits(list(filter(None, set(column)))) for column in cells.columns]


def _fits(values: list[str]) -> Fits:
    if not values:
        return None
    return frozenset(
        number
        for number, (shape, field, column) in enumerate(_GUESSES)
        if not mismatches(shape, values[:1])
        and not mismatches(shape, values)
        and not check(Rule(0, field, column), values).problems
    )


def merge(one: Fits, other: Fits) -> Fits:
    return other if one is None else one if other is None else one & other


def propose(name: str, fits: Fits) -> dict[str, Any]:
    """A field descriptor. It has a description if the user should choose."""
    fields = [_GUESSES[number].field for number in sorted(fits or ())]
    if not fields:
        return {"name": name, "type": "string"}
    best = fields[0]
    if best.format and len(fields) > 1:
        formats = " or ".join(str(field.format) for field in fields)
        note = f"Day and month could be swapped. To read it as a {best.type}, set the format to {formats}."
        return {"name": name, "type": "string", "description": note}
    details = {"format": best.format, "scale": best.scale}
    return {"name": name, "type": best.type} | {key: value for key, value in details.items() if value}
