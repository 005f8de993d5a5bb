"""Any other line, by the named groups of --pattern."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from streamer.errors import UsageError
from streamer.logs.fields import DEFAULT_KEYS, FieldReader, field_reader
from streamer.logs.format import LogFormat

if TYPE_CHECKING:
    from streamer.job import TracesJob


def _parse(pattern: re.Pattern[str], line: bytes) -> dict[str, Any]:
    if not (match := pattern.search(line.decode())):
        raise ValueError("the line does not match --pattern")
    return match.groupdict()


def _reader(job: "TracesJob") -> FieldReader:
    try:
        pattern = re.compile(job.pattern or "")
    except (re.error, OverflowError) as error:
        raise UsageError(f"--pattern is not valid: {error}; a named group is (?P<trace>...)") from None
    reader = field_reader(job, "pattern", partial(_parse, pattern), {name: name for name in DEFAULT_KEYS})
    keys, groups = dict(zip(DEFAULT_KEYS, reader.keys, strict=True)), pattern.groupindex
    missing = [key for key in (keys["trace"], keys["span"], keys["service"], *job.keep) if key not in groups]
    if missing or sum(keys[name] in groups for name in ("start", "end", "duration")) < 2:
        raise UsageError(
            f"--pattern needs named groups for {', '.join(missing) or 'two of start, end and duration'}"
        )
    return replace(reader, is_pattern=True)


FORMAT = LogFormat(_reader)
