"""What a log format provides."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from streamer.traces.spans import Fields

if TYPE_CHECKING:
    from streamer.job import TracesJob


class Setting(msgspec.Struct, gc=False):
    """What a record's file or envelope says of it."""

    service: str
    file_time: float  # seconds since 1970
    time: str | None = None  # the envelope's, in ISO 8601
    fields: Mapping[str, Any] | None = None  # any others that the envelope has
    wrapped: bytes | None = None  # the record in its envelope


class Part(NamedTuple):
    """One of the spans or events of a record that has several."""

    text: bytes  # what its reject would show
    fields: Fields | None = None  # None, with no problem, if it has no id
    problem: str | None = None


# From a record to its one span or event, or its parts, or None if it has no id. It raises ValueError for a
# record that is malformed. It runs in workers, so it can be pickled.
Read = Callable[[bytes, Setting], Fields | list[Part] | None]
FAULTS = (ValueError, RecursionError, ArithmeticError)


class LogFormat(NamedTuple):
    reader: Callable[["TracesJob"], Read]  # raises UsageError
    # Whether a record has this format's shape. If None, --format must name it.
    recognises: Callable[[bytes], object] | None = None
    has_stack_traces: bool = False  # Then a line that starts no record belongs to the one above.


def problem_of(error: Exception) -> str:
    return (
        "the line has bytes that are not text; see --encoding"
        if isinstance(error, UnicodeError)
        else str(error)
    )


def part_of(text: bytes, read: Callable[[], Fields | None]) -> Part:
    try:
        return Part(text, read())
    except FAULTS as error:
        return Part(text, None, f"the span is not valid: {error}")
