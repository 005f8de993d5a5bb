"""Traces in a line each: choosing some, and keeping the first few of an order."""

import heapq
import re
from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import and_, ge, gt, lt
from typing import Literal, NamedTuple

import msgspec

from streamer.results.blocks import json_text, lines_with
from streamer.results.tally import Tally, extent, is_placeholder, tally
from streamer.traces.objects import ERROR_LEVELS, Call, Trace, calls_in, trace_of
from streamer.traces.times import instant, microseconds

Key = tuple[int, str]  # a trace's start or duration, and its id
_CAUSE_CHARACTERS = 200
_names_error = re.compile(r"[\w.]+(: |$)").match


class TraceHead(msgspec.Struct):
    """A trace has the service and the name of its first call."""

    id: str
    service: str
    name: str
    start: str
    duration_us: int
    calls: int
    errors: int
    cause: str  # the deepest call that failed, with its message


def head_of(trace: Trace) -> TraceHead:
    calls = [(call, depth) for call, depth in calls_in(trace.root) if not is_placeholder(call)]
    failed = [(call, depth) for call, depth in calls if call.error]
    first, (start, end) = calls[0][0] if calls else trace.root, extent(trace.root)
    cause = _cause(max(failed, key=lambda pair: pair[1])[0]) if failed else ""
    return TraceHead(
        trace.id, first.service, first.name, trace.root.start, end - start, len(calls), len(failed), cause
    )


def _cause(call: Call) -> str:
    messages = (event.message for event in call.events if event.level in ERROR_LEVELS and event.message)
    warnings = (event.message for event in reversed(call.events) if event.level.startswith("warn"))
    reason = next(messages, "") or str(call.attributes.get("error", "")) or next(warnings, "")
    first, *others = reason.split("\n")
    if first.startswith("Traceback (most recent call last)"):  # Python names the error after its frames.
        first = next((own for own in reversed(others) if _names_error(own)), first)
    return ": ".join(filter(None, (f"{call.service} {call.name}".strip(), first)))[:_CAUSE_CHARACTERS]


class Leaders:
    """The traces with the largest keys, or with the smallest."""

    def __init__(self, most: int, takes_smallest: bool = False) -> None:
        self._most, self._choose = most, heapq.nsmallest if takes_smallest else heapq.nlargest
        self._kept: list[tuple[Key, int, TraceHead]] = []
        self._serials = count()

    def candidates(
        self, values: Iterable[int], found: Tally, wanted: Iterable[object]
    ) -> list[tuple[int, str, int]]:
        """Any thread may ask. Gives the keys and offsets of a block's best."""
        return self._choose(self._most, compress(zip(values, found.ids, found.offsets, strict=True), wanted))

    def add(self, data: bytes, candidates: list[tuple[int, str, int]]) -> None:
        keys = [own[0] for own in self._kept] + [own[:2] for own in candidates]
        best = set(self._choose(self._most, keys))
        self._kept += [
            ((value, id), -next(self._serials), head_of(trace_of(data[at : data.index(b"\n", at)])))
            for value, id, at in candidates
            if (value, id) in best
        ]
        self._kept = self._choose(self._most, self._kept)

    @property
    def heads(self) -> list[TraceHead]:
        """The largest first."""
        return [head for _, _, head in sorted(self._kept, reverse=True)]


class TraceQuery(msgspec.Struct, frozen=True):
    """A page is placed by the key of a neighbour, so that it stays put while traces are added."""

    order: Literal["recent", "slowest"] = "recent"
    search: str = ""  # any text in the tree, in any letter case
    service: str = ""  # that of any call
    errors: bool = False
    least_us: int | None = None
    neighbour: Key | None = None
    is_before: bool = False  # the neighbour, and not after it
    size: int = 50

    def page(self, heads: list[TraceHead], beyond: int, total: int) -> "TracePage":
        """`beyond` is the number of matches on the wanted side of the neighbour."""
        return TracePage(heads, beyond - len(heads) if self.is_before else total - beyond, total)

    def key_of(self, head: TraceHead) -> Key:
        return microseconds(instant(head.start)) if self.order == "recent" else head.duration_us, head.id

    @property
    def service_text(self) -> bytes:
        """What only a tree with that service holds."""
        return b'"service":"%b","span":' % json_text(self.service) if self.service else b""


class TracePage(NamedTuple):
    heads: list[TraceHead]
    offset: int
    total: int


class Listing:
    """A `Collector` for a TracePage."""

    def __init__(self, query: TraceQuery) -> None:
        self._query, self._leaders = query, Leaders(query.size, query.is_before)
        self._total = self._eligible = 0

    def look(self, data: bytes) -> tuple[bytes, list[tuple[int, str, int]], int, int]:
        query = self._query
        data = lines_with(lines_with(data, query.service_text), json_text(query.search), ignores_case=True)
        found = tally(data, with_calls=False)
        values = found.starts if query.order == "recent" else found.durations
        wanted = bytes(found.failed) if query.errors else b"\1" * len(values)
        if query.least_us is not None:
            wanted = bytes(map(and_, wanted, map(ge, found.durations, repeat(query.least_us))))
        total = wanted.count(1)
        if query.neighbour:
            keys = zip(values, found.ids, strict=True)
            wanted = bytes(
                map(and_, wanted, map(gt if query.is_before else lt, keys, repeat(query.neighbour)))
            )
        return data, self._leaders.candidates(values, found, wanted), total, wanted.count(1)

    def add(self, found: tuple[bytes, list[tuple[int, str, int]], int, int]) -> None:
        data, candidates, total, eligible = found
        self._leaders.add(data, candidates)
        self._total, self._eligible = self._total + total, self._eligible + eligible

    @property
    def page(self) -> TracePage:
        return self._query.page(self._leaders.heads, self._eligible, self._total)
