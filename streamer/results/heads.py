"""Lists traces: filters them, keeps the first few of an order, and sums up each in a *head*, which fits on a line.

A trace's *key* is what it is sorted by: its start or its duration, and then its id. A *tree* is the line of JSON that
a trace is written as, and a *block* is some whole lines of trees. A *call* is a span in a tree, and a *placeholder* is
a root that was made up to stand over several calls.
"""

import heapq
from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import gt, lt
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from streamer.results.blocks import json_text, lines_with
from streamer.results.causes import FailedTrace, failure_of
from streamer.results.tally import Detail, Tally, line_at, tally
from streamer.results.timeline import timeline, trace_length
from streamer.traces.objects import Trace, trace_of
from streamer.traces.times import instant, microseconds

if TYPE_CHECKING:
    from streamer.results.filters import Selection

Key = tuple[int, str]  # a trace's start or duration in microseconds, and its id
Candidate = tuple[int, str, int]  # a trace's key, and the offset of its line in a block
_CAUSE_CHARACTERS = 200


class TraceHead(msgspec.Struct):
    """One trace in brief. Its service and name are those of its first call."""

    id: str
    service: str
    name: str
    start: str
    duration_us: int  # from its first start to its last end
    calls: int
    errors: int
    cause: str  # the deepest call that failed, with its message


def head_of(trace: Trace) -> TraceHead:
    timed_calls = timeline(trace.root)
    calls = [timed.call for timed in timed_calls if not timed.is_placeholder]
    first_call = calls[0] if calls else trace.root
    cause = ""
    if failure := failure_of(trace):
        call_name = f"{failure.service} {failure.name}".strip()
        cause = ": ".join(filter(None, (call_name, failure.message)))[:_CAUSE_CHARACTERS]
    return TraceHead(
        id=trace.id,
        service=first_call.service,
        name=first_call.name,
        start=trace.root.start,
        duration_us=trace_length(timed_calls),
        calls=len(calls),
        errors=sum(call.error for call in calls),
        cause=cause,
    )


def failed_traces(data: bytes, block: Tally) -> list[FailedTrace]:
    """Says why each failed trace of a block has failed."""
    failed = []
    for start, offset in compress(zip(block.starts, block.offsets, strict=True), block.failed):
        trace = trace_of(line_at(data, offset))
        if failure := failure_of(trace):
            failed.append(FailedTrace(start, trace.id, trace.root.start, failure))
    return failed


class TopTraces:
    """Keeps the heads of the `limit` traces with the largest keys, or with the smallest.

    For each block of trees, call `candidates` and then `add`.
    """

    def __init__(self, limit: int, takes_smallest: bool = False) -> None:
        self._limit = limit
        self._choose = heapq.nsmallest if takes_smallest else heapq.nlargest
        # The number in the middle settles a tie of keys, since heads cannot be compared. It counts down, so that of two
        # equal keys the earlier sorts as the larger.
        self._kept: list[tuple[Key, int, TraceHead]] = []
        self._serials = count()

    def candidates(self, values: Iterable[int], block: Tally, wanted: Iterable[object]) -> list[Candidate]:
        """Returns the best of a block's traces. Any thread may call it.

        `values` and `wanted` have one item for each trace of the block: its start or duration, and whether it
        passes the filters.
        """
        traces = zip(values, block.ids, block.offsets, strict=True)
        return self._choose(self._limit, compress(traces, wanted))

    def add(self, data: bytes, candidates: list[Candidate]) -> None:
        """Merges in the candidates from a block of trees. It decodes only those that are among the best so far."""
        keys = [key for key, _, _ in self._kept] + [(value, id) for value, id, _ in candidates]
        best_keys = set(self._choose(self._limit, keys))
        for value, id, offset in candidates:
            if (value, id) in best_keys:
                line = line_at(data, offset)
                self._kept.append(((value, id), -next(self._serials), head_of(trace_of(line))))
        self._kept = self._choose(self._limit, self._kept)

    @property
    def heads(self) -> list[TraceHead]:
        """The heads that it has kept, with the largest key first."""
        return [head for _, _, head in sorted(self._kept, reverse=True)]


class TraceQuery(msgspec.Struct, frozen=True):
    """Asks for one page of traces, with the largest keys first.

    The page is placed by the key of a trace beside it, its *neighbour*, so that it stays put while traces are added.
    """

    order: Literal["recent", "slowest"] = "recent"
    search: str = ""  # any text in the tree, in any letter case
    selection: "Selection | None" = None  # the filters that a trace must pass too
    neighbour: Key | None = None  # None for the first page
    is_before: bool = False  # whether the page comes before its neighbour, and not after it
    size: int = 50

    def page(self, heads: list[TraceHead], beyond: int, total: int) -> "TracePage":
        """Makes the page of these heads. Of the `total` matches, `beyond` are on the page's side of the neighbour."""
        # A page before its neighbour is the last of the matches that come before that. A page after it follows all the
        # matches that are not beyond it.
        offset = beyond - len(heads) if self.is_before else total - beyond
        return TracePage(heads, offset, total)

    def key_of(self, head: TraceHead) -> Key:
        if self.order == "recent":
            return microseconds(instant(head.start)), head.id
        return head.duration_us, head.id


class TracePage(NamedTuple):
    heads: list[TraceHead]
    offset: int  # how many matches come before the page
    total: int  # of the matches on all pages


class _BlockMatches(NamedTuple):
    data: bytes  # the trees that the candidates' offsets refer to
    candidates: list[Candidate]
    total: int
    beyond: int  # the matches on the page's side of the neighbour


class PageCollector:
    """A `Collector` that answers a TraceQuery."""

    def __init__(self, query: TraceQuery) -> None:
        self._query = query
        self._top = TopTraces(query.size, takes_smallest=query.is_before)
        self._total = 0
        self._beyond = 0

    def scan(self, data: bytes) -> _BlockMatches:
        query = self._query
        data = lines_with(data, json_text(query.search), ignores_case=True)
        if query.selection:
            data, block = query.selection.tally(data, Detail.TRACES)
        else:
            block = tally(data, Detail.TRACES)
        values = block.starts if query.order == "recent" else block.durations
        wanted = b"\1" * len(values)  # a mask, with a byte of 1 or 0 for each trace
        if query.neighbour:
            keys = zip(values, block.ids, strict=True)
            wanted = bytes(map(gt if query.is_before else lt, keys, repeat(query.neighbour)))
        return _BlockMatches(data, self._top.candidates(values, block, wanted), len(values), wanted.count(1))

    def add(self, scanned: _BlockMatches) -> None:
        self._top.add(scanned.data, scanned.candidates)
        self._total += scanned.total
        self._beyond += scanned.beyond

    @property
    def page(self) -> TracePage:
        return self._query.page(self._top.heads, self._beyond, self._total)
