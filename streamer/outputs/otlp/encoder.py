"""A tree as one OTLP/JSON export request."""

import hashlib
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from streamer.traces.objects import trace_of
from streamer.traces.rewriting import UnfitError
from streamer.traces.times import nanoseconds

_OPENING, _CLOSING = b'{"resourceSpans":[', b"]}"
_HEX = re.compile(r"(?:0x)?((?!0*$)[0-9a-f]+)", re.IGNORECASE | re.ASCII)


def to_otlp(tree: bytes) -> bytes:
    """Spans are named after their service, which is all that a tree knows of them."""
    trace = trace_of(tree)
    trace_id, own_trace = _id(trace.id, 16, "streamer.trace_id")
    by_service: dict[str, list[dict[str, Any]]] = {}
    calls = [(trace.root, "")]
    for call, parent_id in calls:
        span_id, own_span = _id(call.span, 8, "streamer.span_id")
        span = {"traceId": trace_id, "spanId": span_id} | ({"parentSpanId": parent_id} if parent_id else {})
        span |= {
            "name": call.service,
            "startTimeUnixNano": _time(call.start),
            "endTimeUnixNano": _time(call.end),
        }
        attributes = _attributes(call.attributes | own_trace | own_span)
        by_service.setdefault(call.service, []).append(
            span | {"attributes": attributes} if attributes else span
        )
        calls += [(child, span_id) for child in call.calls]
    if len({span["spanId"] for spans in by_service.values() for span in spans}) < len(calls):
        raise UnfitError("two of the trace's span ids are the same number in hex")
    resources = [
        {
            "resource": {"attributes": _attributes({"service.name": service})},
            "scopeSpans": [{"scope": {"name": "streamer"}, "spans": spans}],
        }
        for service, spans in by_service.items()
    ]
    return msgspec.json.encode({"resourceSpans": resources})


def merged(requests: Iterable[bytes]) -> bytes:
    return _OPENING + b",".join(request[len(_OPENING) : -len(_CLOSING)] for request in requests) + _CLOSING


def _id(name: str, size: int, attribute: str) -> tuple[str, dict[str, str]]:
    """The id in hex, and the attribute that keeps the original if it had to be hashed."""
    if (digits := _HEX.fullmatch(name)) and len(digits[1]) == 2 * size:
        return digits[1].lower(), {}
    return hashlib.sha256(name.encode()).hexdigest()[: 2 * size], {attribute: name}


def _time(text: str) -> str:
    if not 0 <= (total := nanoseconds(text)) < 2**64:
        raise UnfitError("OTLP has no times before 1970 or after 2554")
    return str(total)


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _value(value: object) -> dict[str, object]:
    """A number that OTLP's types would change stays text."""
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return {"doubleValue": float(value)}
    return {"stringValue": str(value)}
