"""Records as Python objects."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import msgspec


class Call(msgspec.Struct):
    start: str
    end: str
    service: str
    span: str
    calls: list[Call]


class Trace(msgspec.Struct):
    id: str
    root: Call
    orphans: int = 0


class RowBatch(msgspec.Struct):
    """Valid rows of one table, in input order. A number with a fraction or an exponent is a Decimal."""

    table: str
    rows: list[dict[str, Any]]


_decode_rows = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode_lines
_decode_trace = msgspec.json.Decoder(Trace).decode
_decode_call = msgspec.json.Decoder(Call).decode
_CALLS = b'"calls":['  # No string can hold this, since its quotes would be escaped.


def row_batch(table: str, data: bytes) -> RowBatch:
    return RowBatch(table, _decode_rows(data))


def trace_of(line: bytes) -> Trace:
    try:
        return _decode_trace(line)
    except RecursionError:
        pass
    first, *heads, last = line.split(_CALLS)
    trace = _decode_trace(first + _CALLS + b"]}" + last[last.rindex(b"]}") + 2 :])
    path = [trace.root]
    for head in heads:
        closed, _, fields = head.partition(b"{")
        del path[len(path) - closed.count(b"]") :]
        call = _decode_call(b"{" + fields + _CALLS + b"]}")
        path[-1].calls.append(call)
        path.append(call)
    return trace
