"""What all traces add up to: each service's calls and times, who calls whom, and the traces to look at first."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, repeat
from typing import Any

import msgspec

from streamer.errors import StreamerError
from streamer.results.heads import Leaders, TraceHead
from streamer.results.tally import Operation, Tally, tally

MAX_NAMES, MAX_SERVICES, MAX_EDGES = 5_000, 10_000, 200_000


class Figures(msgspec.Struct, kw_only=True):
    """Percentiles are by nearest rank, within 0.5%. They are None if no call's duration is known."""

    calls: int
    errors: int
    p50_us: int | None
    p95_us: int | None
    p99_us: int | None
    max_us: int | None
    self_us: int  # the sum of the time in which none of a call's children ran


class NameSummary(Figures, kw_only=True):
    name: str | None  # None stands for all of a service's that came after the first MAX_NAMES


class ServiceSummary(Figures, kw_only=True):
    service: str
    names: list[NameSummary]


class Edge(msgspec.Struct):
    caller: str
    service: str
    calls: int
    errors: int


class Summary(msgspec.Struct):
    """Services and names are sorted by their own time, edges by their calls, and failed traces by their start."""

    traces: int
    failed_traces: int
    calls: int
    services: list[ServiceSummary]
    edges: list[Edge]
    slowest: list[TraceHead]
    failed: list[TraceHead]
    lines_without_id: int = 0  # of the logs among the inputs, where a stack trace is part of its line


class Summing:
    """A `Collector` for a Summary."""

    def __init__(self, top: int) -> None:
        self._slowest, self._failed = Leaders(top), Leaders(top)
        self._traces = self._failures = self._names = 0
        self._services: dict[str, dict[str | None, Operation]] = {}
        self._edges = Counter[tuple[str, str, bool]]()

    def look(self, data: bytes) -> tuple[bytes, Tally, Any, Any]:
        found = tally(data)
        slowest = self._slowest.candidates(found.durations, found, repeat(True))
        return data, found, slowest, self._failed.candidates(found.starts, found, found.failed)

    def add(self, looked: tuple[bytes, Tally, Any, Any]) -> None:
        data, found, slowest, failed = looked
        self._slowest.add(data, slowest)
        self._failed.add(data, failed)
        self._traces += len(found.ids)
        self._failures += found.failed.count(1)
        self._edges.update(found.edges)
        for (service, name), operation in found.operations.items():
            own = self._services.setdefault(service, {})
            if name not in own and self._names < MAX_NAMES:
                own[name], self._names = operation, self._names + 1
            else:
                _add(own[name] if name in own else own.setdefault(None, Operation()), operation)
        if len(self._services) > MAX_SERVICES or len(self._edges) > MAX_EDGES:
            raise StreamerError(
                f"there are over {MAX_SERVICES:,} services or {MAX_EDGES:,} pairs of them; "
                "if an id is read as the service, name the right key with --field service=KEY"
            )

    @property
    def summary(self) -> Summary:
        services = []
        for service, own in self._services.items():
            names = [NameSummary(name=name, **_figures([operation])) for name, operation in own.items()]
            names.sort(key=lambda entry: (-entry.self_us, entry.name or ""))
            services.append(ServiceSummary(service=service, names=names, **_figures(own.values())))
        services.sort(key=lambda entry: (-entry.self_us, entry.service))
        counts = self._edges
        edges = [
            Edge(caller, service, counts[caller, service, False] + errors, errors)
            for caller, service in {key[:2] for key in counts}
            for errors in [counts[caller, service, True]]
        ]
        edges.sort(key=lambda edge: (-edge.calls, edge.caller, edge.service))
        calls = sum(own.calls for own in services)
        return Summary(
            self._traces, self._failures, calls, services, edges, self._slowest.heads, self._failed.heads
        )


def _add(total: Operation, other: Operation) -> None:
    total.calls += other.calls
    total.errors += other.errors
    total.own += other.own
    total.longest = max(total.longest, other.longest)
    counts = total.durations
    for duration, count in other.durations.items():
        counts[duration] = counts.get(duration, 0) + count


def _figures(operations: Iterable[Operation]) -> dict[str, Any]:
    total = Operation()
    for own in operations:
        _add(total, own)
    durations = sorted(total.durations)
    ranks = list(accumulate(map(total.durations.__getitem__, durations)))
    figures = {"calls": total.calls, "errors": total.errors, "max_us": total.longest, "self_us": total.own}
    if not durations:
        return figures | dict.fromkeys(("p50_us", "p95_us", "p99_us", "max_us"))
    for percent in (50, 95, 99):
        rank = -(-percent * ranks[-1] // 100)
        found = total.longest if rank == ranks[-1] else durations[bisect_left(ranks, rank)]
        figures[f"p{percent}_us"] = min(found, total.longest)
    return figures
