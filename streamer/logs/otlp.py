"""OTLP/JSON export requests, with spans or log records, as the Collector's file exporter and `--emit otlp` write."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from streamer.errors import UsageError
from streamer.logs.decoding import json_decoder
from streamer.logs.format import LogFormat, Part, Setting, part_of
from streamer.logs.ids import may_hold_an_id, trace_id
from streamer.logs.making import (
    Maker,
    attributes_of,
    encode_json,
    is_failure,
    kind_flags,
    level_name,
    tagged_event,
)
from streamer.traces.objects import ERROR_LEVELS
from streamer.traces.otlp_ids import SPAN_ID, TRACE_ID, IdKind
from streamer.traces.spans import EVENT, KIND_SHIFT, KINDS, NO_JSON, Event, Fields
from streamer.traces.times import spelled

if TYPE_CHECKING:
    from streamer.job import TracesJob

_UNKNOWN_SERVICE = "unknown_service"  # what an SDK calls a service that has no name
_starts_like_a_request = re.compile(
    rb'\s*\{\s*(?:"result"\s*:\s*\{\s*)?"(resource(Spans|Metrics|Logs)|batches)"\s*:'
).match
_is_hex = re.compile("[0-9a-fA-F]*").fullmatch
_SEVERITIES = ("trace", "debug", "info", "warn", "error", "fatal")  # four numbers each, from 1
# A reject shows its span as a request of its own, which can be mended and read again.
_OPENING = (
    b'{"resource%b":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":%b}}]},'
    b'"scope%b":[{"%b":['
)
_CLOSING = b"]}]}]}"


class _Attribute(msgspec.Struct, gc=False):
    key: str = ""
    value: msgspec.Raw = msgspec.Raw(b"null")  # decoded only if it is wanted


class _Status(msgspec.Struct, gc=False):
    code: int | str | None = None


class _Event(msgspec.Struct, rename="camel", gc=False):
    time_unix_nano: int | str | None = None
    name: str = ""
    attributes: list[_Attribute] | None = None


class _Span(msgspec.Struct, rename="camel", gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | str | None = None
    end_time_unix_nano: int | str | None = None
    attributes: list[_Attribute] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _LogRecord(msgspec.Struct, rename="camel", gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: int | str | None = None
    observed_time_unix_nano: int | str | None = None
    severity_text: str | None = None
    severity_number: int | str | None = None
    body: msgspec.Raw = NO_JSON
    attributes: list[_Attribute] | None = None


class _Resource(msgspec.Struct):
    attributes: list[_Attribute] | None = None


class _Scope(msgspec.Struct, rename="camel"):
    spans: list[msgspec.Raw] | None = None  # so that a bad one spoils no other
    log_records: list[msgspec.Raw] | None = None


class _OfResource(msgspec.Struct, rename="camel"):
    resource: _Resource | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None  # its name before OTLP 0.15
    scope_logs: list[_Scope] | None = None


class _Request(msgspec.Struct, rename="camel"):
    resource_spans: list[_OfResource] | None = None
    batches: list[_OfResource] | None = None  # its name in Grafana Tempo
    resource_logs: list[_OfResource] | None = None
    resource_metrics: msgspec.Raw = NO_JSON
    result: "_Request | None" = None  # as Jaeger's API wraps it


class _Service(NamedTuple):
    name: str
    attributes: dict[str, msgspec.Raw]


_decode_request = json_decoder(_Request)
_decode_span = json_decoder(_Span)
_decode_log = json_decoder(_LogRecord)
_decode_value = json_decoder(dict[str, Any] | None)


class OtlpReader(msgspec.Struct, frozen=True):
    maker: Maker

    def __call__(self, text: bytes, setting: Setting) -> list[Part] | None:
        try:
            request = _decode_request(text)
        except ValueError as error:
            if not (text.lstrip().startswith(b'{"') or may_hold_an_id(text)):
                return None
            raise ValueError(f"the line is not an OTLP/JSON request ({error})") from None
        originals: dict[tuple[str, str], str] = {}  # by trace, the span ids that `--emit otlp` had changed
        parts = list(self._parts(request.result or request, originals))
        if not parts and not request.resource_metrics and may_hold_an_id(text):
            raise ValueError("the line has no resourceSpans or resourceLogs")
        for at, (_, own, _) in enumerate(parts) if originals else ():
            if own and (caller := originals.get((own[3], own[5]))):
                parts[at] = parts[at]._replace(fields=(*own[:5], caller, *own[6:]))  # type: ignore[arg-type]
        return parts

    def _parts(self, request: _Request, originals: dict[tuple[str, str], str]) -> Iterator[Part]:
        for own in (request.resource_spans or []) + (request.batches or []) + (request.resource_logs or []):
            attributes = _by_key(own.resource.attributes if own.resource else None)
            service = _Service(str(_value(attributes.get("service.name")) or _UNKNOWN_SERVICE), attributes)
            opening = _OPENING % (b"Spans", name := encode_json(service.name), b"Spans", b"spans")
            for scope in (own.scope_spans or []) + (own.instrumentation_library_spans or []):
                for span in scope.spans or ():
                    yield part_of(
                        b"".join((opening, span, _CLOSING)), partial(self._span, service, span, originals)
                    )
            opening = _OPENING % (b"Logs", name, b"Logs", b"logRecords")
            for record in (record for scope in own.scope_logs or () for record in scope.log_records or ()):
                yield part_of(b"".join((opening, record, _CLOSING)), partial(self._event, service, record))

    def _span(self, service: _Service, text: msgspec.Raw, originals: dict[tuple[str, str], str]) -> Fields:
        span = _decode_span(text)
        trace, id = _id(span.trace_id, TRACE_ID), _id(span.span_id, SPAN_ID)
        if not trace or not id:
            raise ValueError(f"it has no {'spanId' if trace else 'traceId'}")
        attributes = _by_key(span.attributes)
        trace = trace_id(_original(trace, TRACE_ID, attributes))
        if SPAN_ID.attribute in attributes:
            mapped, id = id, _original(id, SPAN_ID, attributes)
            originals[trace, mapped] = id
        kind = (
            span.kind << KIND_SHIFT
            if isinstance(span.kind, int) and 0 < span.kind < len(KINDS)
            else kind_flags(span.kind)
        )
        http = attributes.get("http.response.status_code") or attributes.get("http.status_code")
        return self.maker.span(
            kind,
            (
                _time(span.start_time_unix_nano, "startTimeUnixNano"),
                _time(span.end_time_unix_nano, "endTimeUnixNano"),
            ),
            (trace, _id(span.parent_span_id, SPAN_ID), id),
            service.name,
            span.name
            if span.name and span.name != service.name
            else "",  # as `--emit otlp` names one with no name
            bool(span.status and span.status.code in (2, "STATUS_CODE_ERROR")) or is_failure(_value(http)),
            self._kept(service, attributes, span.name),
            [
                tagged_event(_time(own.time_unix_nano, "timeUnixNano"), own.name, _values(own.attributes))
                for own in span.events or ()
            ],
        )

    def _event(self, service: _Service, text: msgspec.Raw) -> Fields | None:
        record = _decode_log(text)
        if not (trace := trace_id(_id(record.trace_id, TRACE_ID))):
            return None
        if not self.maker.keeps:
            raise ValueError("it is a log record, which --incomplete reject does not take")
        logged = (
            record.time_unix_nano
            if record.time_unix_nano not in (None, 0, "0")
            else record.observed_time_unix_nano
        )
        time, number, attributes = (
            _time(logged, "timeUnixNano"),
            record.severity_number,
            _by_key(record.attributes),
        )
        level = level_name(
            record.severity_text or (number.rpartition("_")[2] if isinstance(number, str) else None)
        )
        level = level or (
            _SEVERITIES[(number - 1) // 4] if isinstance(number, int) and 0 < number <= 24 else ""
        )
        parts = filter(None, (_value(record.body), _value(attributes.get("exception.stacktrace"))))
        message = "\n".join(part if isinstance(part, str) else encode_json(part).decode() for part in parts)
        event, ids = (
            Event(time, level, message, self._kept(service, attributes)),
            (trace, "", _id(record.span_id, SPAN_ID)),
        )
        return self.maker.span(
            EVENT, (time, time), ids, service.name, "", level in ERROR_LEVELS, events=[event]
        )

    def _kept(
        self, service: _Service, attributes: dict[str, msgspec.Raw], name: str | None = None
    ) -> msgspec.Raw:
        if not self.maker.keep:
            return NO_JSON
        values = {key: _value(attributes.get(key) or service.attributes.get(key)) for key in self.maker.keep}
        return attributes_of(values | ({"name": name} if values.get("name", "") is None else {}))


def _values(attributes: list[_Attribute] | None) -> dict[str, Any]:
    return {attribute.key: _value(attribute.value) for attribute in attributes or ()}


def _by_key(attributes: list[_Attribute] | None) -> dict[str, msgspec.Raw]:
    return {attribute.key: attribute.value for attribute in attributes or ()}


def _value(raw: msgspec.Raw | None) -> Any:
    try:
        return _plain(_decode_value(raw)) if raw else None
    except (TypeError, AttributeError):
        raise ValueError("an attribute's value is no AnyValue") from None


def _plain(value: dict[str, Any] | None) -> Any:
    """From OTLP's AnyValue to the JSON value that it stands for."""
    for kind, inner in (value or {}).items():
        match kind:
            case "intValue":
                return int(inner)
            case "arrayValue":
                return [_plain(item) for item in inner.get("values", ())]
            case "kvlistValue":
                return {item.get("key", ""): _plain(item.get("value")) for item in inner.get("values", ())}
        return inner
    return None


def _id(text: str | None, kind: IdKind) -> str:
    """In lower-case hex, or empty if there is none. Protobuf's own JSON mapping has ids in base64."""
    if not text:
        return ""
    if len(text) == (kind.digits // 2 + 2) // 3 * 4 and text.endswith("="):
        with suppress(binascii.Error):
            text = binascii.a2b_base64(text, strict_mode=True).hex()
    if len(text) != kind.digits or not _is_hex(text):
        raise ValueError(f'the id "{text[:40]}" is not {kind.digits} hex digits')
    return text.lower() if text.strip("0") else ""


def _original(id: str, kind: IdKind, attributes: dict[str, msgspec.Raw]) -> str:
    original = _value(attributes.get(kind.attribute))
    return original if isinstance(original, str) and original and kind.mapped(original)[0] == id else id


def _time(nanoseconds: int | str | None, key: str) -> str:
    if nanoseconds is None:
        raise ValueError(f"it has no {key}")
    if not (text := str(nanoseconds)).isdecimal() or len(text) > 20 or int(text) >= 2**64:
        raise ValueError(f"its {key} is no time")
    return spelled(int(text))


def _reader(job: "TracesJob") -> OtlpReader:
    if job.format == "otlp" and (job.field or job.time_unit or job.duration_unit):
        raise UsageError("--field and the units do not apply to OTLP, whose keys are fixed")
    return OtlpReader(Maker.of(job))


FORMAT = LogFormat(_reader, _starts_like_a_request)
