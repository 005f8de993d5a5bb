"""A span or an event from a record's keys and values, by the table of known keys and by --field."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from streamer.errors import UsageError
from streamer.logs.format import FAULTS, Setting
from streamer.logs.ids import from_traceparent, id_text, ids_in, request_id, trace_id
from streamer.logs.keys import ROLES, Key, gather, lookup, paths_in, unit_in
from streamer.logs.making import (
    Maker,
    attributes_of,
    encode_json,
    is_failure,
    kind_flags,
    level_name,
    tagged_event,
)
from streamer.logs.moments import Moments
from streamer.regexes import first_group
from streamer.traces import times
from streamer.traces.objects import ERROR_LEVELS
from streamer.traces.spans import EVENT, NO_JSON, ZONELESS, Event, Fields

if TYPE_CHECKING:
    from streamer.job import TracesJob

MAPPABLE = (
    "trace",
    "span",
    "caller",
    "service",
    "start",
    "end",
    "duration",
    "time",
    "level",
    "message",
    "name",
    "error",
    "status",
)
TRACE, TRACEPARENT, REQUEST, SPAN, CALLER, SERVICE, START, END, TIME, DURATION = range(10)
ERROR = ROLES.index("error")
_NOTHING: list[Any] = [None] * len(ROLES)
_ID_ROLES = {role: ROLES.index(role) for role in ("trace", "traceparent", "request", "span", "caller")}
GIVEN = -2  # the rank of a key that the user has named
_is_trace_like = re.compile(r"[\w/=;-]{8,200}").fullmatch
_NO_ERRORS: tuple[object, ...] = (False, 0, "false", "0", "null", "nil", "<nil>", "None", [])


class FieldReader(NamedTuple):
    maker: Maker
    moments: Moments
    duration_unit: str | None
    given: tuple[tuple[int, tuple[str, ...]], ...]  # roles, each with its keys in order
    id_pattern: str | None

    @classmethod
    def of(cls, job: "TracesJob") -> Self:
        """Raises UsageError."""
        given: dict[int, tuple[str, ...]] = {}
        for mapping in job.field:
            name, _, key = mapping.partition("=")
            if name not in MAPPABLE or not key:
                raise UsageError(f"--field is NAME=KEY, where NAME is one of {', '.join(MAPPABLE)}")
            given[ROLES.index(name)] = (*given.get(ROLES.index(name), ()), key)
        moments = Moments(job.time_unit, job.time_format, job.timezone)
        return cls(Maker.of(job), moments, job.duration_unit, tuple(given.items()), job.id)

    def values(
        self, record: Mapping[str, Any], setting: Setting, text: bytes = b""
    ) -> tuple[list[Any], list[Any]]:
        """For each role, its value and its Key. With no id among them, `text` is searched for one."""
        values, keys = _NOTHING[:], _NOTHING[:]
        gather(record, values, keys)
        if setting.fields:
            gather(setting.fields, values, keys, ("", "envelope.", 10_000))
        if (key := keys[TRACE]) and key.path == "trace" and not _is_trace_like(str(values[TRACE])):
            values[TRACE] = keys[TRACE] = None  # That key may as well hold a stack.
        for role, names in self.given:
            values[role] = keys[role] = None
            for name in names:
                value = lookup(record, name)
                value = lookup(setting.fields, name) if value is None and setting.fields else value
                if value not in (None, "", "-"):
                    values[role], keys[role] = value, Key(GIVEN, role, name, unit_in(name))
                    break
            if role == TRACE:
                values[TRACEPARENT] = values[REQUEST] = None
                text = b""
        if self.id_pattern and text:
            values[TRACE], values[TRACEPARENT], values[REQUEST] = (
                first_group(self.id_pattern, text.decode()),
                None,
                None,
            )
        elif text and not (values[TRACE] or values[TRACEPARENT] or values[REQUEST]):
            for name, value, _ in reversed(list(ids_in(text.decode()))):
                if name in _ID_ROLES and not keys[_ID_ROLES[name]]:
                    values[_ID_ROLES[name]] = value
        return values, keys

    def read(self, record: Mapping[str, Any], setting: Setting, text: bytes = b"") -> Fields | None:
        """None if it has no id. Raises ValueError."""
        values, keys = self.values(record, setting, text)
        trace, parent, request, span, caller, service, start, end, time, length, *others = values
        level, message, stack, name, own_name, kind, error, status, method, path, events = others
        trace, named = trace_id(trace), ""
        if parent:
            in_header, named = from_traceparent(parent)
            trace, named = trace or in_header, named * (trace in ("", in_header))
        if not (trace := trace or request_id(request)):
            return None
        span = "0" if span in (0, "0") else id_text(span, "span")
        caller = "0" if caller in (0, "0") else id_text(caller, "caller") or named * (named != span)
        if type(service) is not str:
            is_program = type(own_name) is str and "hostname" in record and "pid" in record  # pino and Bunyan
            service = str(service) if type(service) is int else own_name if is_program else setting.service
        if error is not None and keys[ERROR].path == "record.exception.value":
            stack = str(record.get("text", "")).partition(f"{message}\n")[2]  # loguru
        level, fails = outcome(level, status, error, "@t" in record)
        attributes = (
            attributes_of({key: lookup(record, key) for key in keep})
            if (keep := self.maker.keep)
            else NO_JSON
        )

        if type(start) is type(end) is str and start[-1] == end[-1] == "Z" and start[4:5] == end[4:5] == "-":
            flags, extent = 0, (start, end)
        else:
            flags, extent = self._extent(record, keys, setting, start, end, time, length)
        if name is None and (kind or start) and own_name != service:
            name = own_name
        if flags & EVENT:
            told = _message(
                message if message is not None else name or _request(method, path, status), stack, error
            )
            event = Event(extent[0], level, told, attributes)
            return self.maker.span(
                flags, extent, (trace, caller, span), service, "", fails, NO_JSON, (event,)
            )
        inner = self._events(events, setting) if events else []
        if fails and (stack or (message and (name or path))):  # The reason must not be lost.
            inner.append(Event(extent[1], level, _message(message, stack, error)))
        name = name or (path and _request(method, path)) or message
        name = name if type(name) is str else ""
        return self.maker.span(
            flags | kind_flags(kind), extent, (trace, caller, span), service, name, fails, attributes, inner
        )

    def _extent(
        self, record: Mapping[str, Any], keys: list[Any], setting: Setting, *given: Any
    ) -> tuple[int, tuple[str, str]]:
        """Flags, and the start and the end, which are the same for an event."""
        start, end, time, length = given
        read, found = self.moments.read, {}
        for role, value in ((START, start), (END, end)):
            try:
                found[role] = None if value is None else read(value, setting, is_lone=False)
            except FAULTS:
                if keys[role].rank == GIVEN or time is None or not self.maker.keeps:
                    raise
                found[role] = None  # Such a key may mean something else, as in a range of pages.
        first, last = found[START], found[END]
        if first and last:
            return ZONELESS * first[1], (first[0], last[0])
        nanoseconds = None if length is None else self._duration(record, length, keys[DURATION])
        if first and nanoseconds is not None:
            return ZONELESS * first[1], (first[0], times.spelled(times.nanoseconds(first[0]) + nanoseconds))
        lone = last or (
            read(time, setting) if time is not None else first or (setting.time and (setting.time, False))
        )
        if not lone:
            raise ValueError(self.lacks(record, "time"))
        if nanoseconds is not None:
            return ZONELESS * lone[1], (times.spelled(times.nanoseconds(lone[0]) - nanoseconds), lone[0])
        if not self.maker.keeps:
            raise ValueError(self.lacks(record, "start" if last else "end") + ", or --field duration=KEY")
        return EVENT | ZONELESS * lone[1], (lone[0], lone[0])

    def _duration(self, record: Mapping[str, Any], value: object, key: Key) -> int | None:
        """None if the key may not be a duration at all, or its unit is not known."""
        with suppress(*FAULTS * (key.rank != GIVEN)):
            return times.duration(value, self.unit_of(record, key))
        return None

    def unit_of(self, record: Mapping[str, Any], key: Key) -> str | None:
        if key.rank == GIVEN and self.duration_unit:
            return self.duration_unit
        is_envoy = key.path == "duration" and "response_flags" in record
        is_serilog = key.path.endswith("Elapsed") and ("@t" in record or "MessageTemplate" in record)
        return key.unit or self.duration_unit or ("ms" if is_envoy or is_serilog else None)

    def _events(self, events: object, setting: Setting) -> list[Event]:
        """As OpenTelemetry's console exporter has them."""
        found = []
        for own in events if isinstance(events, list) else ():
            if isinstance(own, dict) and (time := own.get("timestamp") or own.get("time")):
                tags = own["attributes"] if isinstance(own.get("attributes"), dict) else {}
                times.instant(text := self.moments.read(time, setting, is_lone=False)[0])
                found.append(tagged_event(text, str(own.get("name", "")), tags))
        return found

    def lacks(self, record: Mapping[str, Any], role: str) -> str:
        values, found = self.values(record, Setting("", 0))
        if role == "trace" and values[REQUEST] is not None:
            key = found[REQUEST].path
            return (
                f'"{key}" is a counter, which each process starts anew; to use it, give --field trace={key}'
            )
        wanted = dict(self.given).get(
            ROLES.index(role), ("trace or request id" if role == "trace" else role,)
        )
        keys = ", ".join(paths_in(record)[:30])
        return f"the line has no {' or '.join(wanted)}. Its keys are {keys}; map one with --field {role}=KEY"


def outcome(level: object, status: object, error: object, is_serilog: bool) -> tuple[str, bool]:
    """The level's name, and whether the record tells of a failure."""
    name = level_name(level) if level is not None else "info" * is_serilog
    has_error = error is not None and error not in _NO_ERRORS and not name.startswith("warn")
    return name, has_error or name in ERROR_LEVELS or (status is not None and is_failure(status))


def _request(method: object, path: object, status: object = None) -> str:
    """As in GET /cart, from those two or from a request line."""
    target = str(path or "").partition(" HTTP/")[0].partition("?")[0]
    return " ".join(str(part) for part in (method if " " not in target else None, target, status) if part)


def _message(*parts: object) -> str:
    """The message, and then any stack trace, or else any error that it does not tell of."""
    message, stack, error = (
        p if type(p) is str else "" if p is None or type(p) is bool else encode_json(p).decode()
        for p in parts
    )
    if stack:
        return f"{message}\n{stack}".strip()
    return (
        message
        if not error or error in message or error in _NO_ERRORS
        else f"{message}: {error}".removeprefix(": ")
    )
