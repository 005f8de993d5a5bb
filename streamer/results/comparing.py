"""Ranks what has changed between two sets of traces, its *sides*, and tells change from noise.

A *score* is a difference in standard errors. A change is reported only if its score is too large for chance, given how
many routes are tested, and if it is large enough to matter.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Literal

import msgspec

from streamer.results.blocks import id_keys
from streamer.results.causes import Cause, Causes, FailedTrace
from streamer.results.figures import Figures, Operations, figures_of
from streamer.results.filters import Selection
from streamer.results.heads import failed_traces
from streamer.results.tally import Criteria, Detail, Operation, Tally, tally

What = Literal["own time", "calls", "errors"]
_FALSE_ALARMS = 0.002  # the chance that any one kind of test reports noise, for all routes together
_LEAST_TRACES = 5  # on each side, with the route, for its times to be compared
_LEAST_TIME_FACTOR = 1.1
_LEAST_TIME = 100  # microseconds, by which a call's mean own time must change
_LEAST_CALLS_FACTOR = 1.5


class Change(msgspec.Struct):
    """One service and route that has changed."""

    service: str
    name: str | None
    what: list[What]
    added_us: int  # how much more own time it takes for each trace, on average over all traces
    before: Figures
    after: Figures


class RareRoute(msgspec.Struct):
    """A service and route that both sides have, but one of them in too few traces for its times to be compared."""

    service: str
    name: str | None


class SideTotals(msgspec.Struct):
    traces: int
    failed_traces: int


class Comparison(msgspec.Struct):
    before: SideTotals
    after: SideTotals
    changes: list[Change]  # that which adds the most own time first
    new_causes: list[Cause]
    rare_routes: list[RareRoute]  # that whose own time for each trace has grown most first


class Side:
    """Adds up the traces that meet some criteria."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.totals = SideTotals(traces=0, failed_traces=0)
        self.operations = Operations()
        self.causes = Causes()

    def by_route(self) -> dict[tuple[str, str | None], Operation]:
        services = self.operations.by_service.items()
        return {(service, route): totals for service, routes in services for route, totals in routes.items()}


class SidesCollector:
    """A `Collector` that fills a side for each of some criteria, no two of which a trace can meet."""

    def __init__(self, selection: Selection, criteria: Sequence[Criteria]) -> None:
        self._selection = selection
        self.sides = list(map(Side, criteria))
        self._last_side = 0  # the index of that which last had a whole block

    def scan(self, data: bytes) -> list[tuple[Tally, list[FailedTrace]]]:
        data = self._selection.with_texts(data)
        tallies = [Tally() for _ in self.sides]
        # A block mostly has the traces of one side only, and of the same as the block before.
        for index in sorted(range(len(self.sides)), key=lambda index: index != self._last_side):
            tallies[index] = tally(data, Detail.SELF_TIMES, self.sides[index].criteria)
            if len(tallies[index].ids) == len(id_keys(data)):
                self._last_side = index
                break
        return [(block, failed_traces(data, block)) for block in tallies]

    def add(self, scanned: list[tuple[Tally, list[FailedTrace]]]) -> None:
        for side, (block, failed) in zip(self.sides, scanned, strict=True):
            side.totals.traces += len(block.ids)
            side.totals.failed_traces += block.failed.count(1)
            side.operations.add(block.operations)
            side.causes.add(failed)


def compare_sides(before: Side, after: Side) -> Comparison:
    """Compares two sides, each of which must have some traces."""
    earlier, later = before.by_route(), after.by_route()
    routes = list(earlier | later)
    least_score = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(1, len(routes)))
    traces = before.totals.traces, after.totals.traces
    changes = []
    rare_routes = []
    for service, route in routes:
        old, new = (side.get((service, route), Operation()) for side in (earlier, later))
        tests: dict[What, bool] = {
            "own time": _has_other_time(old, new, least_score),
            "calls": _has_other_calls(old, new, traces, least_score),
            "errors": _has_other_errors(old, new, least_score),
        }
        added = round(new.self_time / traces[1] - old.self_time / traces[0])
        if 0 < min(old.traces, new.traces) < _LEAST_TRACES:
            rare_routes.append((added, RareRoute(service, route)))
        if what := [name for name, has_changed in tests.items() if has_changed]:
            old_figures, new_figures = (Figures(**figures_of([totals])) for totals in (old, new))
            changes.append(Change(service, route, what, added, old_figures, new_figures))
    changes.sort(key=lambda change: (-change.added_us, change.service, change.name or ""))
    rare_routes.sort(key=lambda pair: (-pair[0], pair[1].service, pair[1].name or ""))
    new_causes = after.causes.listed(unless_in=before.causes)
    return Comparison(before.totals, after.totals, changes, new_causes, [route for _, route in rare_routes])


def _differ_by(factor: float, one: float, other: float) -> bool:
    return max(one, other) >= factor * min(one, other) and one != other


def _has_other_time(old: Operation, new: Operation, least_score: float) -> bool:
    if min(old.traces, new.traces) < _LEAST_TRACES:
        return False
    old_mean, new_mean = old.self_time / old.calls, new.self_time / new.calls
    if abs(new_mean - old_mean) < _LEAST_TIME or not _differ_by(_LEAST_TIME_FACTOR, old_mean, new_mean):
        return False
    # The calls of one trace are not independent, so only as many count as there are traces.
    weight = math.sqrt((old.traces + new.traces) / (old.calls + new.calls))
    scores = _rank_score(old.self_times, new.self_times), _tail_score(old.self_times, new.self_times)
    return weight * max(scores) > least_score


def _rank_score(old: Mapping[int, int], new: Mapping[int, int]) -> float:
    """Scores how much longer or shorter most times have become, by the test of Mann and Whitney."""
    old_count, new_count = sum(old.values()), sum(new.values())
    shorter_old = 0
    wins = 0.0  # of the pairs of a new and an old time, those in which the new one is longer
    for time in sorted({*old, *new}):
        wins += new.get(time, 0) * (shorter_old + old.get(time, 0) / 2)
        shorter_old += old.get(time, 0)
    pairs = old_count * new_count
    return abs(wins - pairs / 2) / math.sqrt(pairs * (old_count + new_count + 1) / 12)


def _tail_score(old: Mapping[int, int], new: Mapping[int, int]) -> float:
    """Scores how unevenly the sides share the longest times, which shows a change in just a few calls."""
    totals = sum(old.values()), sum(new.values())
    counts = [0, 0]
    score = 0.0
    next_look = (
        4  # It looks at ever more times, and only now and then, since each look may be fooled by chance.
    )
    for time in sorted({*old, *new}, reverse=True):
        counts[0] += old.get(time, 0)
        counts[1] += new.get(time, 0)
        if sum(counts) >= next_look:
            score = max(score, _share_score(counts, totals) - 0.3)
            next_look = math.ceil(1.25 * sum(counts))
    return score


def _has_other_calls(old: Operation, new: Operation, traces: tuple[int, int], least_score: float) -> bool:
    """Tells whether the route is in another share of the traces, or is called more or less often within one."""
    if not _differ_by(_LEAST_CALLS_FACTOR, old.calls / traces[0], new.calls / traces[1]):
        return False
    with_route = (
        min(old.traces, traces[0]),
        min(new.traces, traces[1]),
    )  # The route None may count a trace twice.
    if _share_score(with_route, traces) > least_score:
        return True
    if min(with_route) < _LEAST_TRACES:
        return False
    # A count is taken to vary by as much as its mean.
    growth = math.log((new.calls / new.traces) / (old.calls / old.traces))
    return abs(growth) / math.sqrt(1 / old.traces + 1 / new.traces) > least_score


def _has_other_errors(old: Operation, new: Operation, least_score: float) -> bool:
    if not (old.calls and new.calls):
        return False
    weight = math.sqrt((old.traces + new.traces) / (old.calls + new.calls))
    return weight * _share_score((old.errors, new.errors), (old.calls, new.calls)) > least_score


def _share_score(counts: Sequence[int], totals: Sequence[int]) -> float:
    """Scores the difference between two shares, by the G-test, which also suits small counts."""
    share = sum(counts) / sum(totals)
    evidence = 0.0
    for count, total in zip(counts, totals, strict=True):
        for observed, expected in ((count, share * total), (total - count, (1 - share) * total)):
            if observed:
                evidence += 2 * observed * math.log(observed / expected)
    return math.sqrt(max(0, evidence))
