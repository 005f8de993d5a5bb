"""Span records, which are all that the rest of this package reads.

A record is a line `START END TRACE SERVICE CALLER->SPAN`, or one that `make_records` wrote for a span
of another format. The daemon's state holds both kinds, so they are part of its format.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from streamer.engine.records import EXTRACTED, Lines, Reject, original, reject_text
from streamer.traces.times import TIME, instant

NO_CALLER = "null"  # in any letter case
# Start, end, trace, service, caller and span. The attributes may follow, as a JSON object.
Fields = tuple[str, str, str, str, str, str] | tuple[str, str, str, str, str, str, msgspec.Raw]

_WORD = r"[^\t-\r \0\udc80-\udcff]"
# The look-ahead commits to the first arrow, which keeps a line full of arrows linear.
_FIELDS = rf"({TIME})[ \t]+({TIME})[ \t]+({_WORD}+)[ \t]+({_WORD}+)[ \t]+(?=({_WORD}+?)->)\5->({_WORD}+)"
# Matches every line once, and one that is no span with its groups empty.
_LINE = re.compile(rf"[ \t]*{_FIELDS}[ \t\f\v]*(?:\n|\r\n?)|[^\r\n]*(?:\n|\r\n?)", re.ASCII)
_LEADING_TIME = re.compile(rf"[ \t]*({TIME})(?![^ \t])", re.ASCII)
_SHAPE = "START END TRACE SERVICE CALLER->SPAN"


class Span(msgspec.Struct, order=True, gc=False):
    """Its fields are in the order that siblings sort by."""

    began: datetime
    ended: datetime
    id: str
    caller: str
    service: str
    start: str  # as it was written
    end: str
    attributes: bytes
    line: int  # its record's index


class _Fields(msgspec.Struct, array_like=True, gc=False):
    start: str
    end: str
    trace: str
    service: str
    caller: str
    span: str
    attributes: msgspec.Raw = msgspec.Raw()


_encode_fields = msgspec.json.Encoder().encode_lines
_decode_fields = msgspec.json.Decoder(_Fields).decode


def make_records(spans: Sequence[Fields], texts: Sequence[bytes]) -> bytes:
    """A record for each span. Its text, which has no line end, is what a reject would show."""
    parts = [EXTRACTED[:1], b"", b"\t", b"", b"\n"] * len(spans)
    parts[1::5], parts[3::5] = _encode_fields(spans).split(b"\n")[:-1], texts
    return b"".join(parts)


def has_five_fields(line: bytes) -> bool:
    match = _LINE.match(line.decode(errors="surrogateescape") + "\n")
    return bool(match and match[1])


def read_spans(lines: Lines) -> tuple[dict[str, list[Span]], list[Reject]]:
    """Each trace's spans, in input order, and the malformed lines. Blank lines are neither."""
    traces: dict[str, list[Span]] = {}
    rejects: list[Reject] = []
    raw: list[bytes] = []
    parse = datetime.fromisoformat
    rows = _LINE.findall(lines.data.decode(errors="surrogateescape"))
    for index, (start, end, trace, service, caller, id) in enumerate(rows):
        try:
            began, ended = parse(start), parse(end)
        except ValueError:
            raw = raw or lines.data.splitlines()
            if not raw[index].startswith(EXTRACTED):
                rejects += malformed(lines.places[index], raw[index])
                continue
            try:
                trace, span = _read_extracted(raw[index], index)
            except ValueError as error:
                text = reject_text(original(raw[index]))
                rejects.append(Reject(lines.places[index], "malformed", str(error), text))
                continue
        else:
            if began.tzinfo is None:
                began = datetime.combine(began, began.time(), UTC)
            if ended.tzinfo is None:
                ended = datetime.combine(ended, ended.time(), UTC)
            span = Span(began, ended, id, caller, service, start, end, b"", index)
        if spans := traces.get(trace):
            spans.append(span)
        else:
            traces[trace] = [span]
    return traces, rejects


def _read_extracted(record: bytes, index: int) -> tuple[str, Span]:
    own = _decode_fields(record[1 : record.index(b"\t")])
    times = instant(own.start), instant(own.end)
    return own.trace, Span(
        *times, own.span, own.caller, own.service, own.start, own.end, bytes(own.attributes), index
    )


def malformed(place: int, line: bytes) -> list[Reject]:
    """The reject for a line that does not have the five fields, unless it is blank."""
    problem = _problem(line)
    return [Reject(place, "malformed", problem, reject_text(line))] if problem else []


def _problem(raw: bytes) -> str | None:
    """Why a line is no span, or None if it is blank."""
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
