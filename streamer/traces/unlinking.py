"""From a tree that was written back to records, so that later lines can join it."""

from collections.abc import Iterable

import msgspec

from streamer.engine.records import Lines
from streamer.traces.calls import MADE_UP
from streamer.traces.linking import trace_format
from streamer.traces.objects import Call, Trace, trace_of
from streamer.traces.spans import (
    CLIENT,
    EVENT,
    KEEPS,
    KIND_SHIFT,
    NO_CALLER,
    NO_JSON,
    SERVER,
    Details,
    Event,
    Fields,
    make_records,
)

_encode = msgspec.json.Encoder(decimal_format="number").encode


def records_of(trees: Iterable[bytes]) -> tuple[bytes, int]:
    """With their number."""
    fields = [own for tree in trees for own in _fields_of(trace_of(tree))]
    return make_records(fields, [b""] * len(fields)), len(fields)


def joined(trees: Iterable[bytes]) -> bytes:
    """One trace's line of JSON, from those of its parts. A part that is given twice counts once."""
    if len(distinct := list(dict.fromkeys(trees))) == 1:
        return distinct[0] + b"\n"
    records, count = records_of(distinct)
    return bytes(trace_format().group(Lines(records, range(count)), True).output)


def _fields_of(trace: Trace) -> list[Fields]:
    """Only the links that were logged are kept, so the others are made afresh."""
    found: list[Fields] = []
    todo = [(trace.root, NO_CALLER)]
    while todo:
        call, caller = todo.pop()
        id = _logged_id(call)
        caller = (call.caller or NO_CALLER) if call.detached else caller
        servers = [
            child
            for child in call.calls
            if id and child.span != id == _logged_id(child) and not child.detached
        ]
        kind = CLIENT if servers else SERVER if id and id != call.span else 0
        events = [Event(own.time, own.level, own.message, _json(own.attributes)) for own in call.events]
        if call.inferred and not events:  # A span with one time is so.
            details = Details(call.name, call.error, attributes=_json(call.attributes))
            found.append((KEEPS | EVENT, call.start, call.end, trace.id, call.service, caller, id, details))
        elif call.inferred:
            for event in events:
                details = Details(call.name, call.error, events=[event])
                found.append(
                    (KEEPS | EVENT, event.time, event.time, trace.id, call.service, caller, id, details)
                )
        else:
            details = Details(call.name, call.error, attributes=_json(call.attributes), events=events)
            found.append(
                (
                    KEEPS | kind << KIND_SHIFT,
                    call.start,
                    call.end,
                    trace.id,
                    call.service,
                    caller,
                    id,
                    details,
                )
            )
        todo += [(child, id or NO_CALLER) for child in call.calls]
    return found


def _logged_id(call: Call) -> str:
    return "" if call.span.startswith(MADE_UP) else call.span.removesuffix(MADE_UP + call.service)


def _json(attributes: object) -> msgspec.Raw:
    return msgspec.Raw(_encode(attributes)) if attributes else NO_JSON
