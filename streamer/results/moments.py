"""Reads the times that users give to --since, --until and --at."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from datetime import time as clock_time

from streamer.errors import UsageError
from streamer.traces.times import microseconds, option_duration
from streamer.zones import zone_named

Moment = str | datetime
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def length_in_microseconds(option: str, length: str | timedelta) -> int:
    """Converts a length of time such as 500ms, 1m30s or 2d. Raises UsageError."""
    text = f"{length // timedelta(microseconds=1)}us" if isinstance(length, timedelta) else str(length)
    try:
        return option_duration(text, unit=None) // 1000
    except ValueError:
        raise UsageError(
            f"{option} needs a length of time with its unit, such as 500ms, and not {length}"
        ) from None


def resolve(option: str, moment: Moment, zone_name: str | None, last_start: Callable[[], int | None]) -> int:
    """Converts an ISO time, a clock time or an age to microseconds since 1970. Raises UsageError.

    A clock time is on the day of `last_start()`, which gives the start of the input's last trace, or None for today.
    """
    try:
        zone = zone_named(zone_name or "UTC")
        if isinstance(moment, str) and re.fullmatch(r"\d\d?:\d\d.*", moment):
            clock = clock_time.fromisoformat(re.sub(r"^(?=\d:)", "0", moment))
            last = last_start()
            day = datetime.now(UTC) if last is None else _EPOCH + timedelta(microseconds=last)
            moment = datetime.combine(day.astimezone(clock.tzinfo or zone).date(), clock)
        elif isinstance(moment, str) and re.fullmatch(r"\d{4}-\d\d-\d\d.*", moment):
            moment = datetime.fromisoformat(moment)
        elif not isinstance(moment, datetime):
            return time.time_ns() // 1000 - length_in_microseconds(option, moment)
        return microseconds(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    except (ValueError, OverflowError, UsageError):
        raise UsageError(
            f"{option} is a time such as 2026-03-14T14:00 or 14:00, or an age such as 15m, and not {moment}"
        ) from None
