"""Finds one service's slowest calls. A *block* is some whole lines, each with a trace's JSON."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from streamer.results.filters import Selection
from streamer.results.tally import Detail, Tally, line_at
from streamer.results.timeline import timeline
from streamer.traces.objects import Trace, trace_of


class SlowCall(NamedTuple):
    duration_us: int
    trace: str
    name: str
    start: str
    caller: str  # the service of the call above, if there is one
    error: bool


class SlowCallCollector:
    """A `Collector` of the `limit` slowest `calls` of a service in the chosen traces, the slowest first."""

    def __init__(self, service: str, selection: Selection, limit: int) -> None:
        self._service = service
        self._selection = selection
        self._limit = limit
        self.calls: list[SlowCall] = []

    def scan(self, data: bytes) -> tuple[bytes, Tally]:
        return self._selection.tally(data, Detail.TRACES)

    def add(self, scanned: tuple[bytes, Tally]) -> None:
        data, block = scanned
        for length, offset in sorted(zip(block.durations, block.offsets, strict=True), reverse=True):
            # No call is longer than its trace, so the shorter traces need not be decoded.
            if len(self.calls) == self._limit and length <= self.calls[-1].duration_us:
                break
            calls = self._calls_in(trace_of(line_at(data, offset)))
            self.calls = heapq.nlargest(self._limit, [*self.calls, *calls])

    def _calls_in(self, trace: Trace) -> Iterator[SlowCall]:
        for timed in timeline(trace.root):
            call = timed.call
            if call.service != self._service or timed.is_placeholder:
                continue
            parent = timed.parent
            caller = parent.call.service if parent else ""
            if parent and caller == self._service and not parent.is_placeholder and timed.end <= parent.end:
                continue  # It is a step within a slower call of the same service.
            yield SlowCall(timed.end - timed.start, trace.id, call.name, call.start, caller, call.error)
