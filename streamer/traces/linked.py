"""What a trace encoder is handed."""

from array import array
from collections.abc import Iterable, Set
from functools import partial
from itertools import accumulate, chain
from typing import Any

import msgspec

from streamer.traces.spans import KIND_SHIFT, Span
from streamer.traces.times import microseconds

_TO_MICROSECONDS = len("2026-01-01T00:00:00.000000")


class LinkedSpans(msgspec.Struct):
    """Whole trees, as columns. Each tree's calls come depth first, with siblings in their order.

    A root that only stands over several calls is left out, so a tree may have several at level 1.
    """

    # For each tree:
    trace: list[str] = []
    tree: list[str] = []  # its line of JSON
    depth: list[int] = []
    # Tree i has the calls from bounds[i] to bounds[i + 1], and likewise the indexes of its records in `line`.
    bounds: list[int] = msgspec.field(default_factory=lambda: [0])
    line_bounds: list[int] = msgspec.field(default_factory=lambda: [0])
    line: "array[int]" = msgspec.field(default_factory=partial(array, "I"))
    # For each call:
    id: list[str] = []
    caller: list[str] = []  # the call that it is under, or empty
    level: list[int] = []
    service: list[str] = []
    start: list[str] = []  # as it was written, if that could have digits beyond microseconds
    end: list[str] = []
    began: "array[int]" = msgspec.field(default_factory=partial(array, "q"))  # microseconds since 1970
    ended: "array[int]" = msgspec.field(default_factory=partial(array, "q"))
    details: list[str] = []  # `Details` as JSON, or empty
    kind: list[int] = []  # an index into KINDS

    def add_call(self, span: Span, caller: str, level: int) -> None:
        self.id.append(span.id)
        self.caller.append(caller)
        self.level.append(level)
        self.service.append(span.service)
        self.start.append(span.start if len(span.start) > _TO_MICROSECONDS else "")
        self.end.append(span.end if len(span.end) > _TO_MICROSECONDS else "")
        self.began.append(microseconds(span.began))
        self.ended.append(microseconds(span.ended))
        self.details.append(span.details.decode())
        self.kind.append(span.flags >> KIND_SHIFT)

    def end_tree(self, trace: str, lines: Iterable[int]) -> None:
        self.trace.append(trace)
        self.bounds.append(len(self.id))
        self.line.extend(sorted(lines))
        self.line_bounds.append(len(self.line))

    def spans_of(self, tree: int) -> range:
        return range(self.bounds[tree], self.bounds[tree + 1])

    def without(self, trees: Set[int]) -> "LinkedSpans":
        if not trees:
            return self
        kept = [tree for tree in range(len(self.trace)) if tree not in trees]
        spans = [span for tree in kept for span in self.spans_of(tree)]
        trace, json, depth, _, _, _, *of_spans = msgspec.structs.astuple(self)
        bounds = list(accumulate((len(self.spans_of(tree)) for tree in kept), initial=0))
        lines = [self.line[self.line_bounds[tree] : self.line_bounds[tree + 1]] for tree in kept]
        return LinkedSpans(
            *(_only(column, kept) for column in (trace, json, depth)),
            *[bounds, list(accumulate(map(len, lines), initial=0)), array("I", chain.from_iterable(lines))],
            *(_only(column, spans) for column in of_spans),
        )


def _only(column: Any, kept: list[int]) -> Any:
    own = column[:0]
    own.extend(map(column.__getitem__, kept))
    return own
