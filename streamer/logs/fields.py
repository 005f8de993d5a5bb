"""Spans from JSON, logfmt or a pattern. All that follows is shared with the default format."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from streamer.engine.records import Lines, Reject, excerpt, reject_text
from streamer.errors import UsageError
from streamer.job import TracesJob
from streamer.traces import times
from streamer.traces.spans import Span

DEFAULT_KEYS = {
    "trace": "trace_id",
    "span": "span_id",
    "caller": "parent_id",
    "service": "service",
    "start": "start",
    "end": "end",
    "duration": "",
}

# start, end, trace, service, caller, span: as in the default format. Then the attributes, as JSON.
Fields = tuple[str, str, str, str, str, str, bytes]

_decode_json = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode
_encode_json = msgspec.json.Encoder(decimal_format="number").encode
_PAIR = re.compile(r'([^\s="]+)(?:(=)(?:"((?:[^"\\]|\\.)*)"(?!\S)|([^\s"]\S*)|(?!\S)|("))|)|\S')
_ESCAPE = re.compile(r"\\(?:x[0-7][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5}|.)", re.IGNORECASE)
_ESCAPES = dict(zip('abfnrtv"/\\', '\a\b\f\n\r\t\v"/\\', strict=True))
_is_no_id = re.compile(r"|-|(0x)?[0-]+").fullmatch


class Reader(NamedTuple):
    format: str  # jsonl, logfmt or pattern
    keys: tuple[str, ...]  # in the order of DEFAULT_KEYS
    pattern: str
    time_unit: str | None
    duration_unit: str | None
    keep: tuple[str, ...]

    def read_fields(self, lines: Lines) -> tuple[list[tuple[int, Fields]], list[Reject]]:
        """Each span's line index and fields, with its times not yet checked; and the other lines."""
        found: list[tuple[int, Fields]] = []
        rejects: list[Reject] = []
        parse, best = self._parser(), -1
        for index, line in enumerate(lines.data.splitlines()):
            try:
                record = parse(line)
                if fields := self._span_fields(record):
                    found.append((index, fields))
                    continue
            except (ValueError, RecursionError, ArithmeticError) as error:
                if line.decode(errors="replace").strip():
                    is_text = not isinstance(error, UnicodeError)
                    problem = (
                        str(error) if is_text else "the line has bytes that are not text; see --encoding"
                    )
                    rejects.append(Reject(lines.places[index], "malformed", problem, reject_text(line)))
                continue
            if line.decode(errors="replace").strip():
                # Only one of these can be shown, and one that speaks of a trace helps most.
                if best < 1 and (merit := int(b"trace" in line.lower())) > best:
                    best = merit
                    rejects.append(
                        Reject(lines.places[index], "unrelated", self._lacks(record, 0), excerpt(line))
                    )
                else:
                    rejects.append(Reject(lines.places[index], "unrelated", "", ""))
        return found, rejects

    def read_spans(self, lines: Lines) -> tuple[dict[str, list[Span]], list[Reject]]:
        found, rejects = self.read_fields(lines)
        traces: dict[str, list[Span]] = {}
        raw: list[bytes] = []
        for index, (start, end, trace, service, caller, span, attributes) in found:
            try:
                item = (
                    times.instant(start),
                    times.instant(end),
                    span,
                    caller,
                    service,
                    start,
                    end,
                    attributes,
                    index,
                )
            except ValueError as error:
                raw = raw or lines.data.splitlines()
                rejects.append(Reject(lines.places[index], "malformed", str(error), reject_text(raw[index])))
                continue
            traces.setdefault(trace, []).append(item)
        return traces, sorted(rejects)

    def _parser(self) -> Callable[[bytes], Mapping[str, Any]]:
        if self.format == "pattern":
            search = re.compile(self.pattern).search

            def by_pattern(line: bytes) -> Mapping[str, Any]:
                if not (match := search(line.decode())):
                    raise ValueError("the line does not match --pattern")
                return match.groupdict()

            return by_pattern
        trace_key = self.keys[0].rpartition(".")[2].encode()

        def by_format(line: bytes) -> Mapping[str, Any]:
            """Other text is ordinary in a log, unless it may be a span that is damaged."""
            try:
                return _json(line) if self.format == "jsonl" else _logfmt(line.decode())
            except ValueError as error:
                if trace_key not in line and b"\0" not in line and not line.lstrip().startswith(b'{"'):
                    return {}
                if b"\0" in line:
                    raise ValueError(
                        "the line holds a NUL byte; if the file is UTF-16, say so with --encoding"
                    ) from None
                raise (
                    error
                    if isinstance(error, UnicodeError)
                    else ValueError(f"the line is not {self.format} ({error}); see --format")
                ) from None

        return by_format

    def _span_fields(self, record: Mapping[str, Any]) -> Fields | None:
        """None if the record has no trace id."""
        values = list(map(record.get, self.keys))
        for at in _dotted(self.keys):
            values[at] = _lookup(record, self.keys[at])
        trace, span, caller, service, start, end, length = values
        if type(trace) is not str:
            trace = _text(trace, "trace")
        if trace[:1] in "0-" and _is_no_id(trace):
            return None
        if type(span) is not str or type(service) is not str or type(caller) is not str:
            span, service, caller = _text(span, "span"), _text(service, "service"), _text(caller, "caller")
        if not span or not service:
            raise ValueError(self._lacks(record, 3 if span else 1))
        if caller[:1] in "0-" and _is_no_id(caller):
            caller = "null"
        if not (type(start) is type(end) is str and start[4:5] == end[4:5] == "-"):
            start, end = self._times(record, start, end, length)
        if not self.keep:
            return start, end, trace, service, caller, span, b""
        kept = {key: value for key in self.keep if (value := _lookup(record, key)) is not None}
        flat = {key: _encode_json(v).decode() if isinstance(v, dict | list) else v for key, v in kept.items()}
        return start, end, trace, service, caller, span, _encode_json(flat)

    def _times(self, record: Mapping[str, Any], *given: object) -> tuple[str, str]:
        start, end, length = (None if value in ("", "-") else value for value in given)
        texts = [times.time_text(value, self.time_unit) for value in (start, end) if value is not None]
        if len(texts) == 2:
            return texts[0], texts[1]
        if not texts or length is None:
            raise ValueError(self._lacks(record, 4 if start is None else 5) + ", or --field duration=KEY")
        known, length = times.nanoseconds(texts[0]), times.duration(length, self.duration_unit)
        return (
            (times.spelled(known - length), texts[0])
            if start is None
            else (texts[0], times.spelled(known + length))
        )

    def _lacks(self, record: Mapping[str, Any], at: int) -> str:
        name = list(DEFAULT_KEYS)[at]
        if self.format == "pattern":
            return f"the line's {name} is empty"
        if not (keys := ", ".join(_paths(record)[:30])):
            return f"the line is not {self.format}; check --format"
        return f"the line has no {self.keys[at]}. Its keys are {keys}; map one with --field {name}=KEY"


def reader_for(job: TracesJob) -> Reader:
    """Raises UsageError."""
    keys = dict(DEFAULT_KEYS)
    if job.pattern is not None:
        try:
            groups = re.compile(job.pattern).groupindex
        except (re.error, OverflowError) as error:
            raise UsageError(f"--pattern is not valid: {error}; a named group is (?P<trace>...)") from None
        keys = {name: name for name in keys}
    for mapping in job.field:
        name, _, key = mapping.partition("=")
        if name not in keys or not key:
            raise UsageError(f"--field is NAME=KEY, where NAME is one of {', '.join(keys)}")
        keys[name] = key
    if job.pattern is not None:
        missing = [
            key for key in (keys["trace"], keys["span"], keys["service"], *job.keep) if key not in groups
        ]
        if missing or sum(keys[name] in groups for name in ("start", "end", "duration")) < 2:
            raise UsageError(
                f"--pattern needs named groups for {', '.join(missing) or 'two of start, end and duration'}"
            )
    format = "pattern" if job.pattern is not None else job.format or ""
    return Reader(format, tuple(keys.values()), job.pattern or "", job.time_unit, job.duration_unit, job.keep)


@lru_cache
def _dotted(keys: Sequence[str]) -> list[int]:
    return [at for at, key in enumerate(keys) if "." in key]


def _lookup(record: Mapping[str, Any], key: str) -> Any:
    """A dot may lead into an object, or be part of a key, as in resource.attributes.service.name."""
    if key in record:
        return record[key]
    at = -1
    while (at := key.find(".", at + 1)) > 0:
        if (
            isinstance(inner := record.get(key[:at]), dict)
            and (value := _lookup(inner, key[at + 1 :])) is not None
        ):
            return value
    return None


def _paths(record: Mapping[str, Any]) -> list[str]:
    inner = {
        key: [f"{key}.{own}" for own in value] for key, value in record.items() if isinstance(value, dict)
    }
    return [path[:60] for key in record for path in inner.get(key, [key])]


def _text(value: object, name: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if type(value) is not int:
        raise ValueError(f"the {name} is neither text nor a whole number")
    return str(value)


def _json(line: bytes) -> dict[str, Any]:
    try:
        return _decode_json(line)
    except msgspec.DecodeError:
        if b"NaN" not in line and b"Infinity" not in line:
            raise
    # Python's own loggers write those two, though JSON has neither.
    return msgspec.convert(json.loads(line, parse_float=Decimal, parse_constant=str), dict[str, Any])


def _logfmt(line: str) -> dict[str, str]:
    record = {}
    for key, equals, quoted, bare, unclosed in _PAIR.findall(line):
        if unclosed:
            raise ValueError(f"the quote after {key[:40]}= is not closed")
        if equals:
            record[key] = bare or (_unescaped(quoted) if "\\" in quoted else quoted)
    return record


def _unescaped(text: str) -> str:
    """The escapes of JSON and of Go. Any other backslash stays."""

    def plain(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])

    return _ESCAPE.sub(plain, text).encode("utf-16", "surrogatepass").decode("utf-16")
