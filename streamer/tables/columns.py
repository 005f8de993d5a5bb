"""What a typed column, of a database or a file, can hold without changing it."""

import math
import re
import struct
from decimal import Decimal
from typing import Literal

import msgspec

from streamer.tables import values
from streamer.tables.values import EXACT, Field, InvalidError

Kind = Literal["text", "integer", "number", "date", "time", "datetime"]
INT64 = (-(2**63), 2**63 - 1)

_ELAPSED = re.compile(r"(-?\d{1,3}):([0-5]\d)(:[0-5]\d(?:\.\d+)?)?", re.ASCII)


class Column(msgspec.Struct, frozen=True, cache_hash=True):
    name: str
    sql: str  # its declared type
    kind: Kind = "text"
    required: bool = False
    has_default: bool = False
    is_flag: bool = False  # takes true and false
    range: tuple[int, int] | None = None
    digits: tuple[int, int] | None = None  # before and after the point
    float_bits: int | None = None
    keeps_integers: bool = False  # whole numbers of 64 bits do not become floats
    fraction: int | None = None  # digits of a second; set if times are kept without a zone
    max_chars: int | None = None
    max_bytes: int | None = None
    min_bytes: int | None = None
    choices: frozenset[str] | None = None
    is_set: bool = False  # takes several choices, with commas between
    trims: bool = False  # drops trailing spaces
    coerces: bool = False  # turns text that looks like a number into one
    remedy: str = ""  # follows the message for a number with too many digits

    @property
    def is_plain_text(self) -> bool:
        """Whether only a value's length can be wrong."""
        return (
            self.kind == "text"
            and self.choices is None
            and not (self.trims or self.coerces or self.min_bytes)
        )


def needs_over_64_bits(field: Field) -> bool:
    """Whether the schema gives the field a bound that 64 bits cannot hold."""
    return any(not INT64[0] <= bound <= INT64[1] for bound in field.bounds)


def fit(column: Column, value: str) -> str:
    """The value as the column takes it. Raises InvalidError if the column would change it."""
    if column.kind == "text":
        _fit_text(column, value)
        return value
    value = value.strip()
    if column.is_flag and value.lower() in ("true", "false"):
        return "1" if value.lower() == "true" else "0"
    if column.kind == "integer":
        value = values.integer(value)
        if column.range and not column.range[0] <= int(value) <= column.range[1]:
            raise InvalidError(f"is out of the range of {column.sql}")
        return value
    if column.kind == "number":
        return _fit_number(column, Decimal(values.number(value)))
    if column.kind == "time" and column.fraction is not None and (parts := _ELAPSED.fullmatch(value)):
        value = f"{parts[1]:0>2}:{parts[2]}{parts[3] or ':00'}"
    else:
        value = values.moment(column.kind, value)
    if column.fraction is None:
        return value
    whole, fraction = values.split_fraction(values.in_utc(value) if column.kind == "datetime" else value)
    if len(fraction) > column.fraction:
        raise InvalidError(f"has more digits of a second than {column.sql} keeps")
    return whole.replace("T", " ") + (f".{fraction}" if fraction else "")


def _fit_text(column: Column, value: str) -> None:
    if column.max_chars is not None and len(value) > column.max_chars:
        raise InvalidError(f"has {len(value)} characters, more than {column.sql} holds")
    if (
        column.max_bytes is not None
        and not (column.min_bytes or 0) <= len(value.encode()) <= column.max_bytes
    ):
        raise InvalidError(f"has {len(value.encode())} bytes, which {column.sql} cannot hold as they are")
    if column.choices is not None and not column.choices.issuperset(
        value.split(",") if column.is_set else [value]
    ):
        raise InvalidError(f"is not one of the values of {column.sql[:200]}")
    if column.trims and value.endswith(" "):
        raise InvalidError(f"ends in a space, which {column.sql} would drop")
    if column.coerces and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value):
        try:
            values.number(value.strip())
        except InvalidError:
            return
        raise InvalidError(f"would become a number in a column of type {column.sql}; declare it as TEXT")


def _fit_number(column: Column, number: Decimal) -> str:
    if column.digits and not column.digits[1]:
        values.require_spelled_out(number)
    number = number.normalize(EXACT) or Decimal(0)
    decimals = max(0, -int(number.as_tuple().exponent))
    if column.digits and decimals > column.digits[1]:
        raise InvalidError(f"has more decimals than {column.sql} keeps{column.remedy}")
    if column.digits and number and number.adjusted() >= column.digits[0]:
        raise InvalidError(f"is out of the range of {column.sql}{column.remedy}")
    if not column.float_bits or (column.keeps_integers and not decimals and INT64[0] <= number <= INT64[1]):
        return f"{number:f}"
    stored = float(number)
    shown = repr(stored)
    if column.float_bits == 32:
        shown = f"{struct.unpack('f', struct.pack('f', stored))[0]:.6g}" if abs(stored) < 3.4e38 else "0"
    if not math.isfinite(stored) or Decimal(shown) != number:
        raise InvalidError(f"has more digits than {column.sql} keeps")
    return repr(stored)
