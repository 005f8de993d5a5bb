"""Reading and spelling times and durations."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

TIME = r"\d\d\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+|)(?:Z|[+-]\d\d(?::?\d\d)?|)"
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

is_iso = re.compile(TIME, re.ASCII).fullmatch
_is_number = re.compile(r"-?\d{1,30}(\.\d{1,30})?([eE][+-]?\d{1,2})?", re.ASCII).fullmatch
_FRACTION = re.compile(r"[.,](\d+)")
_SPELLED_UNITS = NANOSECONDS | {
    "µs": 10**3,
    "μs": 10**3,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "min": 60 * 10**9,
}
_SPELLED_PART = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) ?(ms|us|ns|µs|μs|s|min|m|h)", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def instant(text: str) -> datetime:
    """Raises ValueError."""
    if not is_iso(text):
        raise ValueError(f'"{text[:40]}" is not an ISO 8601 time')
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]} is not a possible time") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def microseconds(moment: datetime) -> int:
    """Since 1970."""
    return (moment - _EPOCH) // _MICROSECOND


def nanoseconds(text: str) -> int:
    """Since 1970, of an ISO 8601 time."""
    fraction = _FRACTION.search(text)
    seconds = (instant(text) - _EPOCH) // timedelta(seconds=1)
    return seconds * 10**9 + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def spelled(total: int) -> str:
    """In UTC, with the fewest of 0, 3, 6 or 9 decimals that lose nothing."""
    seconds, fraction = divmod(total, 10**9)
    digits = f"{fraction:09d}"
    while digits.endswith("000"):
        digits = digits[:-3]
    return f"{spelled_second(seconds)}{'.' if digits else ''}{digits}Z"


@lru_cache(maxsize=1024)
def spelled_second(seconds: int) -> str:
    """In UTC, with no zone. Raises ValueError."""
    try:
        return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]
    except OverflowError:
        raise ValueError("a time is outside the years 1 to 9999; check --time-unit") from None


def is_number(value: object) -> bool:
    return isinstance(value, str | int | Decimal) and bool(_is_number(str(value)))


def epoch_text(value: object, unit: str | None) -> str:
    """From a number since 1970 to ISO 8601. Its size tells its unit, for any time from 1973 on."""
    if unit is None and is_number(value) and (size := Decimal(str(value)).adjusted()) >= 8:
        unit = "s" if size < 11 else "ms" if size < 14 else "us" if size < 17 else "ns"
    return spelled(
        value * NANOSECONDS[unit] if unit and type(value) is int else _scaled(value, unit, "--time-unit")
    )


def duration(value: object, unit: str | None) -> int:
    """From a number in `unit`, or from text that has its own, such as 1m2.5s."""
    if isinstance(value, str) and value and not _is_number(value) and not _SPELLED_PART.sub("", value):
        return sum(_times(number, _SPELLED_UNITS[own]) for number, own in _SPELLED_PART.findall(value))
    return _scaled(value, unit, "--duration-unit")


def _scaled(value: object, unit: str | None, option: str) -> int:
    if not isinstance(value, str | int | Decimal) or not _is_number(text := str(value)):
        raise ValueError(f"{str(value)[:40]} is no time or duration")
    if unit is None:
        raise ValueError(f"{text} is a number; give its unit with {option}")
    return _times(text, NANOSECONDS[unit])


def _times(number: str, factor: int) -> int:
    numerator, denominator = Decimal(number).as_integer_ratio()
    return (2 * numerator * factor + denominator) // (2 * denominator)
