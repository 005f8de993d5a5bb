"""Spans from lines that parse into keys and values, by the mapping that --field gives."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from streamer.engine.records import Extracted, Lines, Reject, excerpt, reject_text
from streamer.errors import UsageError
from streamer.logs.format import Found
from streamer.traces import times
from streamer.traces.spans import NO_CALLER, Fields

if TYPE_CHECKING:
    from streamer.job import TracesJob

DEFAULT_KEYS = {
    "trace": "trace_id",
    "span": "span_id",
    "caller": "parent_id",
    "service": "service",
    "start": "start",
    "end": "end",
    "duration": "",
}

_encode_json = msgspec.json.Encoder(decimal_format="number").encode
_is_no_id = re.compile(r"|-|(0x)?[0-]+").fullmatch


class FieldReader(msgspec.Struct, frozen=True):
    format: str  # its name in messages
    parse: Callable[[bytes], Mapping[str, Any]]  # raises ValueError
    keys: tuple[str, ...]  # in the order of DEFAULT_KEYS
    time_unit: str | None
    duration_unit: str | None
    keep: tuple[str, ...]
    is_pattern: bool = False  # Then every line must parse, and the keys are its groups.

    def __call__(self, lines: Lines) -> Extracted:
        found = spans, places, texts, rejects = Found([], [], [], [])
        raw, parse, best = lines.data.splitlines(), self.parse, -1
        for place, line in zip(lines.places, raw, strict=False):
            try:
                try:
                    record = parse(line)
                except ValueError as error:
                    record = self._unparsed(line, error)
                if fields := self._span_fields(record):
                    spans.append(fields)
                    places.append(place)
                    texts.append(line)
                    continue
            except (ValueError, RecursionError, ArithmeticError) as error:
                if line.decode(errors="replace").strip():
                    is_text = not isinstance(error, UnicodeError)
                    problem = (
                        str(error) if is_text else "the line has bytes that are not text; see --encoding"
                    )
                    rejects.append(Reject(place, "malformed", problem, reject_text(line)))
                continue
            if line.decode(errors="replace").strip():
                # Only one of these can be shown, and one that speaks of a trace helps most.
                if best < 1 and (merit := int(b"trace" in line.lower())) > best:
                    best = merit
                    rejects.append(Reject(place, "unrelated", self._lacks(record, 0), excerpt(line)))
                else:
                    rejects.append(Reject(place, "unrelated", "", ""))
        return found.extracted(len(raw))

    def _unparsed(self, line: bytes, error: ValueError) -> Mapping[str, Any]:
        """Other text is ordinary in a log, and has no keys. Raises if it may be a span that is damaged."""
        if self.is_pattern:
            raise error
        if b"\0" in line:
            raise ValueError("the line holds a NUL byte; if the file is UTF-16, say so with --encoding")
        if self.keys[0].rpartition(".")[2].encode() not in line and not line.lstrip().startswith(b'{"'):
            return {}
        if isinstance(error, UnicodeError):
            raise error
        raise ValueError(f"the line is not {self.format} ({error}); see --format")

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
            caller = NO_CALLER
        if not (type(start) is type(end) is str and start[4:5] == end[4:5] == "-"):
            start, end = self._times(record, start, end, length)
        if not self.keep:
            return start, end, trace, service, caller, span
        kept = {key: value for key in self.keep if (value := _lookup(record, key)) is not None}
        return start, end, trace, service, caller, span, attributes_of(kept)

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
        if self.is_pattern:
            return f"the line's {name} is empty"
        if not (keys := ", ".join(_paths(record)[:30])):
            return f"the line is not {self.format}; check --format"
        return f"the line has no {self.keys[at]}. Its keys are {keys}; map one with --field {name}=KEY"


def field_reader(
    job: "TracesJob",
    format: str,
    parse: Callable[[bytes], Mapping[str, Any]],
    keys: Mapping[str, str] = DEFAULT_KEYS,
) -> FieldReader:
    """`keys` are those that --field does not change. Raises UsageError."""
    keys = dict(keys)
    for mapping in job.field:
        name, _, key = mapping.partition("=")
        if name not in keys or not key:
            raise UsageError(f"--field is NAME=KEY, where NAME is one of {', '.join(keys)}")
        keys[name] = key
    return FieldReader(format, parse, tuple(keys.values()), job.time_unit, job.duration_unit, job.keep)


def attributes_of(kept: Mapping[str, Any]) -> msgspec.Raw:
    """The values of --keep as a span's attributes. An object or an array becomes its JSON text."""
    flat = {key: _encode_json(v).decode() if isinstance(v, dict | list) else v for key, v in kept.items()}
    return msgspec.Raw(_encode_json(flat))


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
