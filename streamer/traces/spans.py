"""The rules for one line: `START END TRACE SERVICE CALLER->SPAN`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from streamer.engine.records import Lines, Reject, reject_text

# start, end, span id, caller, service, start and end as written, attributes, line index: the sort order
Span = tuple[datetime, datetime, str, str, str, str, str, bytes, int]
Read = Callable[[Lines], tuple[dict[str, list[Span]], list[Reject]]]

TIME = r"\d\d\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+|)(?:Z|[+-]\d\d(?::?\d\d)?|)"
_WORD = r"[^\t-\r \0\udc80-\udcff]"
# The look-ahead commits to the first arrow, which keeps a line full of arrows linear.
_FIELDS = rf"({TIME})[ \t]+({TIME})[ \t]+({_WORD}+)[ \t]+({_WORD}+)[ \t]+(?=({_WORD}+?)->)\5->({_WORD}+)"
# Matches every line once, and one that is no span with its groups empty.
_LINE = re.compile(rf"[ \t]*{_FIELDS}[ \t\f\v]*(?:\n|\r\n?)|[^\r\n]*(?:\n|\r\n?)", re.ASCII)
_LEADING_TIME = re.compile(rf"[ \t]*({TIME})(?![^ \t])", re.ASCII)
_SHAPE = "START END TRACE SERVICE CALLER->SPAN"


def read_spans(lines: Lines) -> tuple[dict[str, list[Span]], list[Reject]]:
    """Each trace's spans, in input order, and the malformed lines. Blank lines are neither."""
    traces: dict[str, list[Span]] = {}
    unread = []
    parse = datetime.fromisoformat
    rows = _LINE.findall(lines.data.decode(errors="surrogateescape"))
    for index, (start, end, trace, service, caller, span) in enumerate(rows):
        try:
            began, ended = parse(start), parse(end)
        except ValueError:
            unread.append(index)
            continue
        if began.tzinfo is None:
            began = datetime.combine(began, began.time(), UTC)
        if ended.tzinfo is None:
            ended = datetime.combine(ended, ended.time(), UTC)
        if spans := traces.get(trace):
            spans.append((began, ended, span, caller, service, start, end, b"", index))
        else:
            traces[trace] = [(began, ended, span, caller, service, start, end, b"", index)]
    raw = lines.data.splitlines() if unread else []
    return traces, [
        Reject(lines.places[index], "malformed", problem, reject_text(raw[index]))
        for index in unread
        if (problem := _problem(raw[index]))
    ]


def _problem(raw: bytes) -> str | None:
    """Why a line is no span, or None if it is blank."""
    if raw.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "this looks like compressed data; unpack it first, or if it is gzip, name it *.gz"
    try:
        line = raw.decode()
    except UnicodeDecodeError:
        return "the line has bytes that are not text in this encoding; name the right one with --encoding"
    if not line.strip():
        return None
    if "\0" in line:
        return "the line holds a NUL byte; if the file is UTF-16, say so with --encoding"
    if line.lstrip().startswith('{"'):
        return "this looks like JSON; use --format jsonl"
    if re.match(r"\s*[\w.]+=\S", line):
        return "this looks like logfmt; use --format logfmt"
    for name in ("start", "end"):
        if not (time := _LEADING_TIME.match(line)):
            return f"the {name} is not an ISO 8601 time; a line is {_SHAPE}, unless --format or --pattern is given"
        try:
            datetime.fromisoformat(time[1])
        except ValueError:
            return f"the {name} {time[1][:40]} is not a possible time"
        line = line[time.end() :]
    if len(line.split(maxsplit=3)) != 3:
        return f"the times are not followed by exactly three fields; a line is {_SHAPE}"
    return f"the last field is not CALLER->SPAN; a line is {_SHAPE}"
