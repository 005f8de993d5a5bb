"""The rules of --incomplete reject for one trace: which spans stay, how they link, and the JSON that results."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from streamer.engine.records import Reason
from streamer.traces.linked import LinkedSpans
from streamer.traces.spans import ZERO_CALLER, Span, decode_details

NULLS = frozenset(n + u + a + b for n in "nN" for u in "uU" for a in "lL" for b in "lL")
_MAX_ENCODER_DEPTH = 100  # the encoder recurses


class Node(msgspec.Struct, gc=False):
    start: str
    end: str
    service: str
    span: str
    attributes: msgspec.Raw | msgspec.UnsetType
    calls: list[Node]


class _Trace(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    root: Node | msgspec.Raw
    orphans: int = 0


class Loss(NamedTuple):
    """A span that is not in its tree."""

    line: int
    reason: Reason
    message: str
    rival: int | None = None


_encode = msgspec.json.Encoder().encode


def build(trace: str, spans: list[Span], linked: LinkedSpans | None = None) -> tuple[bytes, int, list[Loss]]:
    """The trace's line of JSON (empty if it has no root), its depth, and the spans left out.

    It adds the tree's spans to `linked`.
    """
    spans.sort()
    losses: list[Loss] = []
    kept: dict[str, Span] = {}
    children: dict[str, list[Node]] = {}
    root = previous = None
    ids: set[str] = set()

    def has_zero() -> bool:
        ids.update(() if ids else (span.id for span in spans))
        return "0" in ids

    for span in spans:
        id, caller = span.id, span.caller
        is_root = caller in NULLS or (span.flags & ZERO_CALLER and not has_zero())
        if id in kept or (is_root and root):
            assert previous is not None
            if replace(span, line=previous.line) == previous:
                losses.append(Loss(span.line, "duplicate", "the same span is", previous.line))
                continue
            if id in kept:
                losses.append(Loss(span.line, "conflict", "this span id has other content", kept[id].line))
            elif root:
                losses.append(
                    Loss(span.line, "conflict", "the trace already has a root", kept[root.span].line)
                )
        else:
            kept[id] = span
            attributes = decode_details(span.details).attributes if span.details else msgspec.UNSET
            call = Node(span.start, span.end, span.service, id, attributes, [])
            if is_root:
                root = call
            elif siblings := children.get(caller):
                siblings.append(call)
            else:
                children[caller] = [call]
        previous = span

    depth = 0
    level = [root] if root else []
    while level:
        depth += 1
        below = []
        for call in level:
            if calls := children.pop(call.span, None):
                call.calls = calls
                below += calls
        level = below

    orphans = 0
    for caller, calls in children.items():
        if not root:
            message = "the trace has no root, a span whose caller is null"
        elif caller in kept:
            message = "its caller is an orphan too, or they form a cycle"
        else:
            message = "its caller is not in the trace"
        losses += [Loss(kept[call.span].line, "orphan", message) for call in calls]
        orphans += len(calls)
    if not root:
        return b"", 0, losses
    if linked:
        _list_spans(trace, root, kept, linked)
    return encode_tree(trace, root, depth, orphans), depth, losses


def encode_tree(trace: str, root: Any, depth: int, orphans: int = 0) -> bytes:
    """`root` is a Struct whose last field is `calls`."""
    return (
        _encode(_Trace(trace, root if depth <= _MAX_ENCODER_DEPTH else _encode_deep(root), orphans)) + b"\n"
    )


def _list_spans(trace: str, root: Node, spans: dict[str, Span], linked: LinkedSpans) -> None:
    todo, lines = [(root, 1)], []
    while todo:
        call, level = todo.pop()
        span = spans[call.span]
        linked.add_call(span, span.caller if level > 1 else "", level)
        lines.append(span.line)
        todo += [(child, level + 1) for child in reversed(call.calls)]
    linked.end_tree(trace, lines)


def _encode_deep(root: Node) -> msgspec.Raw:
    out = bytearray()
    todo: list[Node | None] = [root]  # None closes a call
    while todo:
        if (call := todo.pop()) is None:
            out += b"]}"
            continue
        if out.endswith(b"}"):
            out += b","
        calls, call.calls = call.calls, []
        out += _encode(call)[: -len(b"]}")]
        todo.append(None)
        todo += reversed(calls)
    return msgspec.Raw(out)
