"""OTLP/JSON: an export request on each line, as the Collector's file exporter and `--emit otlp` write."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from streamer.engine.records import Extracted, Lines, Reject, excerpt, reject_text
from streamer.errors import UsageError
from streamer.logs.fields import attributes_of
from streamer.logs.format import Found, LogFormat
from streamer.traces.otlp_ids import SPAN_ID, TRACE_ID, IdKind
from streamer.traces.spans import NO_CALLER, Fields, has_five_fields
from streamer.traces.times import spelled

if TYPE_CHECKING:
    from streamer.job import TracesJob

_UNKNOWN_SERVICE = "unknown_service"  # what an SDK calls a service that has no name
_starts_like_a_request = re.compile(rb'\s*\{\s*"(resource(Spans|Metrics|Logs)|batches)"\s*:').match
_mentions_a_trace = re.compile(rb"(?i)trace_?id").search
_is_hex = re.compile("[0-9a-fA-F]*").fullmatch
# A reject shows its span as a request of its own, which can be mended and read again.
_OPENING = (
    b'{"resourceSpans":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":%b}}]},'
    b'"scopeSpans":[{"spans":['
)
_CLOSING = b"]}]}]}"


class _Attribute(msgspec.Struct, gc=False):
    key: str = ""
    value: msgspec.Raw = msgspec.Raw(b"null")  # decoded only if it is wanted


class _Span(msgspec.Struct, rename="camel", gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | str | None = None
    end_time_unix_nano: int | str | None = None
    attributes: list[_Attribute] | None = None


class _Resource(msgspec.Struct):
    attributes: list[_Attribute] | None = None


class _ScopeSpans(msgspec.Struct):
    spans: list[msgspec.Raw] | None = None  # so that a bad one spoils no other


class _ResourceSpans(msgspec.Struct, rename="camel"):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None  # its name before OTLP 0.15


class _Request(msgspec.Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] | None = None
    batches: list[_ResourceSpans] | None = None  # its name in Grafana Tempo
    resource_metrics: msgspec.Raw = msgspec.Raw()
    resource_logs: msgspec.Raw = msgspec.Raw()


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_span = msgspec.json.Decoder(_Span).decode
_decode_value = msgspec.json.Decoder(dict[str, Any] | None, float_hook=Decimal).decode


class OtlpReader(msgspec.Struct, frozen=True):
    keep: tuple[str, ...]

    def __call__(self, lines: Lines) -> Extracted:
        found, raw = Found([], [], [], []), lines.data.splitlines()
        for place, line in zip(lines.places, raw, strict=False):
            try:
                request = _decode_request(line)
                spans = list(_spans_of(request))
            except (ValueError, RecursionError) as error:
                if not line.decode(errors="replace").strip():
                    continue
                if not (line.lstrip().startswith(b'{"') or _mentions_a_trace(line) or has_five_fields(line)):
                    found.rejects.append(Reject(place, "unrelated", "the line has no spans", excerpt(line)))
                else:
                    message = f"the line is not an OTLP/JSON request ({error})"
                    found.rejects.append(Reject(place, "malformed", message, reject_text(line)))
                continue
            if spans:
                self._add(found, place, spans)
            else:
                found.rejects.append(_without_spans(request, place, line))
        return found.extracted(len(raw))

    def _add(self, found: Found, place: int, spans: list[tuple["_Service", msgspec.Raw]]) -> None:
        first = len(found.spans)
        originals: dict[tuple[str, str], str] = {}  # by trace, the span ids that `--emit otlp` had hashed
        for service, span in spans:
            text = b"".join((service.opening, span, _CLOSING))
            try:
                found.spans.append(self._fields(service, _decode_span(span), originals))
            except (ValueError, RecursionError) as error:
                found.rejects.append(
                    Reject(place, "malformed", f"the span is not valid: {error}", reject_text(text))
                )
            else:
                found.places.append(place)
                found.texts.append(text)
        for at in range(first, len(found.spans)) if originals else ():
            own = found.spans[at]
            if caller := originals.get((own[2], own[4])):
                found.spans[at] = (*own[:4], caller, *own[5:])  # type: ignore[assignment]

    def _fields(self, service: "_Service", span: _Span, originals: dict[tuple[str, str], str]) -> Fields:
        trace, id = _id(span.trace_id, TRACE_ID), _id(span.span_id, SPAN_ID)
        if not trace or not id:
            raise ValueError(f"it has no {'spanId' if trace else 'traceId'}")
        attributes = _by_key(span.attributes)
        if TRACE_ID.attribute in attributes:
            trace = _unhashed(trace, TRACE_ID, attributes)
        if SPAN_ID.attribute in attributes:
            hashed, id = id, _unhashed(id, SPAN_ID, attributes)
            originals[trace, hashed] = id
        start = _time(span.start_time_unix_nano, "startTimeUnixNano")
        end = _time(span.end_time_unix_nano, "endTimeUnixNano")
        fields = start, end, trace, service.name, _id(span.parent_span_id, SPAN_ID) or NO_CALLER, id
        if not self.keep:
            return fields
        values = {key: _value(attributes.get(key) or service.attributes.get(key)) for key in self.keep}
        if values.get("name", "") is None:
            values["name"] = span.name
        return *fields, attributes_of({key: value for key, value in values.items() if value is not None})


class _Service(NamedTuple):
    name: str
    attributes: dict[str, msgspec.Raw]
    opening: bytes


def _spans_of(request: _Request) -> Iterator[tuple[_Service, msgspec.Raw]]:
    for own in (request.resource_spans or []) + (request.batches or []):
        attributes = _by_key(own.resource.attributes if own.resource else None)
        name = str(_value(attributes.get("service.name")) or _UNKNOWN_SERVICE)
        service = _Service(name, attributes, _OPENING % msgspec.json.encode(name))
        for scope in (own.scope_spans or []) + (own.instrumentation_library_spans or []):
            yield from ((service, span) for span in scope.spans or ())


def _without_spans(request: _Request, place: int, line: bytes) -> Reject:
    """A line is merely counted only if it cannot be part of a trace."""
    if request.resource_metrics or not _mentions_a_trace(line):
        return Reject(place, "unrelated", "the line has no spans", excerpt(line))
    message = (
        "the line has log records, and no spans" if request.resource_logs else "the line has no resourceSpans"
    )
    return Reject(place, "malformed", message, reject_text(line))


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


def _unhashed(id: str, kind: IdKind, attributes: dict[str, msgspec.Raw]) -> str:
    original = _value(attributes[kind.attribute])
    return original if isinstance(original, str) and original and kind.hashed(original) == id else id


def _time(nanoseconds: int | str | None, key: str) -> str:
    if nanoseconds is None:
        raise ValueError(f"it has no {key}")
    if not (text := str(nanoseconds)).isdecimal() or len(text) > 20 or int(text) >= 2**64:
        raise ValueError(f"its {key} is no time")
    return spelled(int(text))


def _reader(job: "TracesJob") -> OtlpReader:
    if job.field or job.time_unit or job.duration_unit:
        raise UsageError("--field and the units do not apply to OTLP, whose keys are fixed")
    return OtlpReader(job.keep)


FORMAT = LogFormat(_reader, lambda line: bool(_starts_like_a_request(line)))
