"""Each trace as one OTLP/JSON export request."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from streamer.engine.counters import Refusal
from streamer.outputs.destination import TableData
from streamer.traces.linked import LinkedSpans
from streamer.traces.otlp_ids import SPAN_ID, TRACE_ID, IdKind
from streamer.traces.times import nanoseconds

_OPENING, _CLOSING = b'{"resourceSpans":[', b"]}"
_HEX = re.compile(r"(?:0x)?((?!0*$)[0-9a-f]+)", re.IGNORECASE | re.ASCII)
_TO_MICROSECONDS = len("2026-01-01T00:00:00.000000")  # No time this short has finer digits.
_decode_attributes = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


class _UnfitError(Exception):
    """Why a trace cannot be written in this form."""


class OtlpEncoder(NamedTuple):
    table: str

    def encode(self, linked: LinkedSpans) -> tuple[list[TableData], list[Refusal]]:
        requests, refusals = [], []
        for tree in range(len(linked.trace)):
            try:
                requests.append(msgspec.json.encode(_request(linked, tree)) + b"\n")
            except _UnfitError as error:
                refusals.append(Refusal(tree, str(error)))
        return [TableData(self.table, b"".join(requests))] if requests else [], refusals


def _request(linked: LinkedSpans, tree: int) -> dict[str, Any]:
    """Spans are named after their service, which is all that a tree knows of them."""
    trace_id, own_trace = _id(linked.trace[tree], TRACE_ID)
    by_service: dict[str, list[dict[str, Any]]] = {}
    ids: dict[str, str] = {}
    for at in sorted(linked.spans_of(tree), key=linked.level.__getitem__):
        ids[linked.id[at]], own_span = _id(linked.id[at], SPAN_ID)
        span: dict[str, Any] = {"traceId": trace_id, "spanId": ids[linked.id[at]]}
        if caller := linked.caller[at]:
            span["parentSpanId"] = ids[caller]
        span["name"] = service = linked.service[at]
        span["startTimeUnixNano"] = _time(linked.start[at], linked.began[at])
        span["endTimeUnixNano"] = _time(linked.end[at], linked.ended[at])
        kept = _decode_attributes(linked.attributes[at]) if linked.attributes[at] else {}
        if attributes := kept | own_trace | own_span:
            span["attributes"] = _attributes(attributes)
        by_service.setdefault(service, []).append(span)
    if len(set(ids.values())) < len(ids):
        raise _UnfitError("two of the trace's span ids are the same number in hex")
    resources = [
        {
            "resource": {"attributes": _attributes({"service.name": service})},
            "scopeSpans": [{"scope": {"name": "streamer"}, "spans": spans}],
        }
        for service, spans in by_service.items()
    ]
    return {"resourceSpans": resources}


def merged(requests: Iterable[bytes]) -> bytes:
    return _OPENING + b",".join(request[len(_OPENING) : -len(_CLOSING)] for request in requests) + _CLOSING


def _id(name: str, kind: IdKind) -> tuple[str, dict[str, str]]:
    """The id in hex, and the attribute that keeps the original if it had to be hashed."""
    if (digits := _HEX.fullmatch(name)) and len(digits[1]) == kind.digits:
        return digits[1].lower(), {}
    return kind.hashed(name), {kind.attribute: name}


def _time(text: str, microseconds: int) -> str:
    total = 1000 * microseconds if len(text) <= _TO_MICROSECONDS else nanoseconds(text)
    if not 0 <= total < 2**64:
        raise _UnfitError("OTLP has no times before 1970 or after 2554")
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
