"""Reading and spelling times and durations."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

TIME = r"\d\d\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+|)(?:Z|[+-]\d\d(?::?\d\d)?|)"
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in each unit

is_iso = re.compile(TIME, re.ASCII).fullmatch
_is_number = re.compile(r"-?\d{1,30}(\.\d{1,30})?([eE][+-]?\d{1,2})?", re.ASCII).fullmatch
_FRACTION = re.compile(r"[.,](\d+)")
_SPELLED_UNITS = NANOSECONDS | {
    "µs": 10**3,  # with the micro sign, U+00B5
    "μs": 10**3,  # with the Greek letter mu, U+03BC
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "min": 60 * 10**9,
}
# One number with its unit, such as the "2.5s" in Go's "1m2.5s".
_SPELLED_PART = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) ?(ms|us|ns|µs|μs|s|min|m|h)", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def instant(text: str) -> datetime:
    """Parses an ISO 8601 time, which is in UTC if it names no zone. Raises ValueError."""
    if not is_iso(text):
        raise ValueError(f'"{text[:40]}" is not an ISO 8601 time')
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]} is not a possible time") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def microseconds(moment: datetime) -> int:
    """Converts a time to microseconds since 1970."""
    return (moment - _EPOCH) // _MICROSECOND


def nanoseconds(text: str) -> int:
    """Converts an ISO 8601 time to nanoseconds since 1970."""
    fraction = _FRACTION.search(text)
    seconds = (instant(text) - _EPOCH) // timedelta(seconds=1)
    fraction_nanoseconds = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return seconds * 10**9 + fraction_nanoseconds


def format_time(total: int) -> str:
    """Writes nanoseconds since 1970 as ISO 8601 in UTC, with the fewest of 0, 3, 6 or 9 decimals that lose nothing."""
    seconds, fraction = divmod(total, 10**9)
    digits = f"{fraction:09d}"
    while digits.endswith("000"):
        digits = digits[:-3]
    return f"{spelled_second(seconds)}{'.' if digits else ''}{digits}Z"


@lru_cache(maxsize=1024)
def spelled_second(seconds: int) -> str:
    """Writes seconds since 1970 as ISO 8601 in UTC, with no zone. Raises ValueError."""
    try:
        return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]
    except OverflowError:
        raise ValueError("a time is outside the years 1 to 9999; check --time-unit") from None


def is_number(value: object) -> bool:
    return isinstance(value, str | int | Decimal) and bool(_is_number(str(value)))


def epoch_text(value: object, unit: str | None) -> str:
    """Converts a number of units since 1970 to ISO 8601. Raises ValueError.

    If no unit is given, the number's magnitude decides it. That works for any time from March 1973 on, when the
    seconds since 1970 reached 10**8.
    """
    if unit is None and is_number(value):
        exponent = Decimal(str(value)).adjusted()  # the power of ten of its first digit
        if exponent >= 17:
            unit = "ns"
        elif exponent >= 14:
            unit = "us"
        elif exponent >= 11:
            unit = "ms"
        elif exponent >= 8:
            unit = "s"
    if unit and type(value) is int:
        return format_time(value * NANOSECONDS[unit])
    return format_time(_in_nanoseconds(value, unit, "--time-unit"))


def duration(value: object, unit: str | None) -> int:
    """Converts a number in `unit`, or text that names its units such as 1m2.5s, to nanoseconds. Raises ValueError."""
    # Text names its units if nothing is left of it once each number with a unit is removed.
    if isinstance(value, str) and value and not _is_number(value) and not _SPELLED_PART.sub("", value):
        parts = _SPELLED_PART.findall(value)
        return sum(_rounded_product(number, _SPELLED_UNITS[part_unit]) for number, part_unit in parts)
    return _in_nanoseconds(value, unit, "--duration-unit")


def option_duration(text: str, unit: str | None) -> int:
    """Converts a length of time that a user gives, such as 500ms, 1m30s or 1.5d, to nanoseconds. Raises ValueError.

    A bare number is in `unit`.
    """
    days, has_days, rest = text.strip().lower().rpartition("d")
    if "-" in text:
        raise ValueError(f"{text} is negative")
    if not has_days:
        return duration(rest, unit)
    return 24 * duration(f"{days}h", unit=None) + (duration(rest, unit=None) if rest else 0)


def _in_nanoseconds(value: object, unit: str | None, option: str) -> int:
    """Converts a number in `unit` to nanoseconds. If the unit is None, the error says to give it with `option`."""
    if not isinstance(value, str | int | Decimal) or not _is_number(text := str(value)):
        raise ValueError(f"{str(value)[:40]} is no time or duration")
    if unit is None:
        raise ValueError(f"{text} is a number; give its unit with {option}")
    return _rounded_product(text, NANOSECONDS[unit])


def _rounded_product(number: str, factor: int) -> int:
    """Multiplies a decimal number by `factor` exactly, and rounds to the nearest integer. A tie is rounded up."""
    numerator, denominator = Decimal(number).as_integer_ratio()
    return (2 * numerator * factor + denominator) // (2 * denominator)
