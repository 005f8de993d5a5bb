"""What a trace encoder is handed."""

from collections.abc import Set
from itertools import accumulate

import msgspec


class LinkedSpans(msgspec.Struct):
    """Whole trees, as columns. Each tree's spans come depth first, with siblings in their order."""

    # For each tree:
    trace: list[str] = []
    tree: list[str] = []  # its line of JSON
    depth: list[int] = []
    bounds: list[int] = msgspec.field(
        default_factory=lambda: [0]
    )  # tree i has spans bounds[i] to bounds[i + 1]
    # For each span:
    id: list[str] = []
    caller: list[str] = []  # empty for a root
    level: list[int] = []  # 1 for a root
    service: list[str] = []
    start: list[str] = []  # as it was written
    end: list[str] = []
    began: list[int] = []  # microseconds since 1970
    ended: list[int] = []
    attributes: list[str] = []  # a JSON object, or empty
    line: list[int] = []  # its record's index

    def spans_of(self, tree: int) -> range:
        return range(self.bounds[tree], self.bounds[tree + 1])

    def without(self, trees: Set[int]) -> "LinkedSpans":
        if not trees:
            return self
        kept = [tree for tree in range(len(self.trace)) if tree not in trees]
        spans = [span for tree in kept for span in self.spans_of(tree)]
        trace, lines, depth, _, *of_spans = msgspec.structs.astuple(self)
        bounds = list(accumulate((len(self.spans_of(tree)) for tree in kept), initial=0))
        return LinkedSpans(
            *([column[tree] for tree in kept] for column in (trace, lines, depth)),
            *[bounds, *([column[span] for span in spans] for column in of_spans)],
        )
