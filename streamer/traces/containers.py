"""Finding the smallest call that contains another in time.

A logged time is taken to be cut off after its last digit, so `09:00:02` may be any moment of that second.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Self

from streamer.traces.spans import Span
from streamer.traces.times import microseconds

_fraction = re.compile(r"[.,](\d{1,6})|").match
_SECONDS_END = len("2026-01-01T00:00:00")


class Extent(NamedTuple):
    """In microseconds."""

    length: int
    start: int
    end: int
    slack: int  # how much later either may truly be

    @classmethod
    def of(cls, span: Span) -> Self:
        digits = min(len(_fraction(text, _SECONDS_END)[1] or "") for text in (span.start, span.end))  # type: ignore[index]
        start, end = microseconds(span.began), microseconds(span.ended)
        return cls(end - start, start, end, 10 ** (6 - digits) - 1)

    def contains(self, other: "Extent") -> bool:
        return self.start <= other.start + other.slack and self.end + self.slack >= other.end


class Containers:
    """`add` the extents from the longest down. Of those that contain one, the last added is found in log² time.

    It is a Fenwick tree over starts. Each node is a stack from which any extent is dropped that a later one outlasts.
    """

    def __init__(self, extents: Sequence[Extent]) -> None:
        self._extents = extents
        self._starts = sorted({extent.start for extent in extents})
        self._ends: list[list[int]] = [[] for _ in range(len(self._starts) + 1)]  # negated, so they ascend
        self._turns: list[list[int]] = [[] for _ in self._ends]
        self._added: list[int] = []

    @classmethod
    def of_all(cls, spans: Sequence[Span]) -> Self:
        """Among equals, the first is found."""
        containers = cls(extents := list(map(Extent.of, spans)))
        for index in sorted(
            range(len(spans)), key=lambda index: (extents[index].length, index), reverse=True
        ):
            containers.add(index)
        return containers

    def add(self, index: int) -> None:
        extent, turn = self._extents[index], len(self._added)
        self._added.append(index)
        node, end = bisect_left(self._starts, extent.start) + 1, -extent.end - extent.slack
        while node < len(self._ends):
            ends, turns = self._ends[node], self._turns[node]
            if ends and ends[-1] >= end:
                del ends[(kept := bisect_left(ends, end)) :], turns[kept:]
            ends.append(end)
            turns.append(turn)
            node += node & -node

    def smallest(self, inner: Extent | Span) -> int | None:
        inner = inner if isinstance(inner, Extent) else Extent.of(inner)
        node, best = bisect_right(self._starts, inner.start + inner.slack), -1
        while node:
            if count := bisect_right(self._ends[node], -inner.end):
                best = max(best, self._turns[node][count - 1])
            node &= node - 1
        return self._added[best] if best >= 0 else None
