"""The last step of every reader: from a span's or an event's values to the Fields of its record."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from streamer.traces.spans import (
    KEEPS,
    KIND_SHIFT,
    KINDS,
    NO_CALLER,
    NO_JSON,
    ZERO_CALLER,
    Details,
    Event,
    Fields,
    event_order,
)

if TYPE_CHECKING:
    from streamer.job import TracesJob

encode_json = msgspec.json.Encoder(decimal_format="number").encode

_LEVELS = {"err": "error", "eror": "error", "erro": "error", "fail": "error", "ftl": "fatal", "fata": "fatal"}
_LEVELS |= {"crit": "critical", "emerg": "emergency", "inf": "info", "information": "info", "wrn": "warn"}
_LEVELS |= {
    "dbg": "debug",
    "dbug": "debug",
    "debu": "debug",
    "vrb": "verbose",
    "trc": "trace",
    "trce": "trace",
}
_SYSLOG_LEVELS = ("emergency", "alert", "critical", "error", "warning", "notice", "info", "debug")
_PINO_LEVELS = ("trace", "debug", "info", "warn", "error", "fatal")  # 10 to 60, as in Bunyan
_MONOLOG_LEVELS = ("debug", "info", "warning", "error", "critical", "emergency")  # 100 to 600
_KIND_FLAGS = {kind: number << KIND_SHIFT for number, kind in enumerate(KINDS)}


def level_name(value: object) -> str:
    if isinstance(value, str) and not (value.isascii() and value.isdecimal()):
        return _LEVELS.get(lower := value.lower(), lower)
    if not isinstance(value, str | int) or (number := int(value)) < 0:
        return ""
    if number < len(_SYSLOG_LEVELS):
        return _SYSLOG_LEVELS[number]
    return (
        _PINO_LEVELS[min(5, max(0, number // 10 - 1))]
        if number < 100
        else _MONOLOG_LEVELS[min(5, number // 100 - 1)]
    )


def is_failure(status: object) -> bool:
    """For an HTTP status, or a word."""
    if type(status) is int:
        return 500 <= status <= 599
    if not isinstance(status, str):
        return False
    return (len(status) == 3 and "500" <= status <= "599") or status.lower().rpartition("_")[2] in (
        "error",
        "failure",
    )


def has_error_tag(tags: Mapping[str, Any]) -> bool:
    """By the conventions of Zipkin, OpenTracing and OpenTelemetry."""
    statuses = ("otel.status_code", "http.status_code", "http.response.status_code")
    return tags.get("error", False) not in (False, "false", None) or any(
        is_failure(tags.get(key)) for key in statuses
    )


def kind_flags(kind: object) -> int:
    """From SERVER, SpanKind.SERVER or SPAN_KIND_SERVER."""
    return (
        _KIND_FLAGS.get(kind.replace(".", "_").rpartition("_")[2].lower(), 0) if isinstance(kind, str) else 0
    )


def tagged_event(time: str, name: str, tags: Mapping[str, Any]) -> Event:
    """For an event that a tracer has put inside a span."""
    if name == "exception" and (stack := tags.get("exception.stacktrace") or tags.get("exception.message")):
        return Event(time, "error", str(stack).rstrip())
    others = (f"{key}={value}" for key, value in tags.items() if key != "level")
    return Event(time, level_name(tags.get("level")), " ".join(filter(None, (name, *others))))


def attributes_of(kept: Mapping[str, Any]) -> msgspec.Raw:
    """The values of --keep. A null is left out, and an object or an array becomes its JSON text."""
    values = ((key, value) for key, value in kept.items() if value is not None)
    return msgspec.Raw(
        encode_json({k: encode_json(v).decode() if isinstance(v, dict | list) else v for k, v in values})
    )


class Maker(NamedTuple):
    keeps: bool  # --incomplete keep
    keep: tuple[str, ...]

    @classmethod
    def of(cls, job: "TracesJob") -> Self:
        return cls(job.incomplete != "reject", job.keep)

    def span(
        self,
        flags: int,
        times: tuple[str, str],
        ids: tuple[str, str, str],
        service: str,
        name: str,
        error: bool,
        attributes: msgspec.Raw = NO_JSON,
        events: Sequence[Event] = (),
    ) -> Fields:
        """`ids` are the trace, the caller and the span. Under `reject` a call has only its attributes."""
        trace, caller, span = ids
        flags |= ZERO_CALLER * (caller == "0")
        if not self.keeps:
            if not span:
                raise ValueError("it has no span id, which --incomplete reject needs")
            fields = flags & ZERO_CALLER, *times, trace, service, caller or NO_CALLER, span
            return (*fields, Details(attributes=attributes)) if attributes else fields
        fields = flags | KEEPS, *times, trace, service, caller or NO_CALLER, span
        if not (name or error or attributes or events):
            return fields
        ordered = sorted(events, key=event_order) if len(events) > 1 else list(events)
        return *fields, Details(name, error, False, False, "", attributes, ordered)
