"""The rules for one trace: which spans stay, how they link, and the JSON that results."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from streamer.engine.records import Reason
from streamer.traces.spans import Span

_NULLS = frozenset(n + u + a + b for n in "nN" for u in "uU" for a in "lL" for b in "lL")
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


def build(trace: str, spans: list[Span]) -> tuple[bytes, int, list[Loss]]:
    """The trace's line of JSON (empty if it has no root), its depth, and the spans left out."""
    spans.sort()
    losses: list[Loss] = []
    kept: dict[str, Span] = {}
    children: dict[str, list[Node]] = {}
    root = previous = None
    for item in spans:
        _, _, span, caller, service, start, end, attributes, _ = item
        is_root = caller in _NULLS
        if span in kept or (is_root and root):
            assert previous is not None
            if item[:-1] == previous[:-1]:
                losses.append(Loss(item[-1], "duplicate", "the same span is", previous[-1]))
                continue
            if span in kept:
                losses.append(Loss(item[-1], "conflict", "this span id has other content", kept[span][-1]))
            elif root:
                losses.append(Loss(item[-1], "conflict", "the trace already has a root", kept[root.span][-1]))
        else:
            kept[span] = item
            call = Node(
                start, end, service, span, msgspec.Raw(attributes) if attributes else msgspec.UNSET, []
            )
            if is_root:
                root = call
            elif siblings := children.get(caller):
                siblings.append(call)
            else:
                children[caller] = [call]
        previous = item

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
        losses += [Loss(kept[call.span][-1], "orphan", message) for call in calls]
        orphans += len(calls)
    if not root:
        return b"", 0, losses
    tree = root if depth <= _MAX_ENCODER_DEPTH else _encode_deep(root)
    return _encode(_Trace(trace, tree, orphans)) + b"\n", depth, losses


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
