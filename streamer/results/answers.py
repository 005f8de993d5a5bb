"""Answers the questions of `show`, `summary`, `find` and `compare` from some outputs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from streamer.errors import NotFoundError, StreamerError, UsageError
from streamer.names import list_briefly
from streamer.results.blocks import Block, map_blocks
from streamer.results.collecting import C, collect
from streamer.results.output import Output
from streamer.results.tally import Detail, tally
from streamer.traces.objects import Trace, trace_of

if TYPE_CHECKING:
    from streamer.results.comparing import Comparison
    from streamer.results.filters import Filters, Selection
    from streamer.results.moments import Moment
    from streamer.results.slow_calls import SlowCall
    from streamer.results.summary import Summary

log = logging.getLogger(__name__)

_SHORTEST_START = 3  # characters of an id
_LISTED_IDS = 5
# Adding up the figures of a block costs the same whatever its size, so these are large.
BLOCK_BYTES = 8 << 20


def find_trace(outputs: Sequence[Output], id: str) -> tuple[Trace, bytes]:
    """Returns a trace and its line of JSON, or raises NotFoundError.

    A trace that a daemon wrote as several lines is joined into one. `id` may be the trace's own id or one of its
    request ids, in any spelling that a log might use, or a start that no other trace's id has.
    """
    # An argument that is not UTF-8 has lone surrogates, which can be neither searched for nor printed.
    id = id.encode(errors="replace").decode()
    lines = _find_lines(outputs, id)
    try:
        if len(lines) > 1:
            from streamer.traces.unlinking import join_trees

            lines = [join_trees(lines).rstrip(b"\n")]
        return trace_of(lines[0]), lines[0]
    except ValueError as error:
        raise StreamerError(f'trace "{id}" is not as streamer wrote it: {error}') from None


def _find_lines(outputs: Sequence[Output], id: str) -> list[bytes]:
    """Returns the distinct lines of the trace that an id stands for. It tries the cheapest searches first."""

    def lines_of(exact_id: str) -> list[bytes]:
        return list(dict.fromkeys(line for output in outputs for line in output.find(exact_id)))

    if lines := lines_of(id):
        return lines
    for spelling in _other_spellings(id):
        if lines := lines_of(spelling):
            return lines
    return lines_of(_trace_known_by(outputs, id))


def _other_spellings(id: str) -> list[str]:
    """Returns the other forms in which an id that was copied from a log may have been written to an output."""
    from streamer.logs.values.ids import trace_id

    # `trace_id` normalises an id as a job does. Some tracers log in decimal an id that is stored in hex.
    stripped = id.strip()
    spellings = stripped, trace_id(stripped), trace_id(stripped).lower(), trace_id(stripped, is_decimal=True)
    return [spelling for spelling in dict.fromkeys(spellings) if spelling not in (id, "")]


def _trace_known_by(outputs: Sequence[Output], id: str) -> str:
    """Returns the id of the one trace that has `id` as a request id, or as the last 16 of its own 32 hex digits.

    Some tracers log only that low half of an id. Raises NotFoundError if no trace matches, or several do.
    """
    for spelling in filter(None, [id, *_other_spellings(id)]):
        traces = list(
            dict.fromkeys(trace for output in outputs for trace in output.traces_known_by(spelling))
        )
        if len(traces) == 1:
            return traces[0]
        if traces:
            raise NotFoundError(
                f'{len(traces):,} traces share the id "{spelling}": {list_briefly(traces, most=5)}'
            )
    return _trace_starting(outputs, id.strip())


def _trace_starting(outputs: Sequence[Output], start: str) -> str:
    ids: dict[str, None] = {}
    spellings = dict.fromkeys([start, start.lower()]) if len(start) >= _SHORTEST_START else ()
    for id in (id for spelling in spellings for output in outputs for id in output.ids_starting(spelling)):
        ids[id] = None
        if len(ids) > _LISTED_IDS:
            break
    if len(ids) > 1:
        raise NotFoundError(
            f'several traces start with "{start}", such as {", ".join(list(ids)[:_LISTED_IDS])}'
        )
    if not ids:
        raise NotFoundError(f'found no trace "{start}"')
    return next(iter(ids))


def select(outputs: Sequence[Output], filters: Filters) -> Selection:
    """Resolves filters for some outputs. A time such as 14:00 takes a pass over them, to find their last day."""
    return filters.selection(cache(partial(_last_start, outputs)))


def summarise(outputs: Sequence[Output], top: int = 10, selection: Selection | None = None) -> Summary:
    """Sums up the chosen traces of some outputs. The summary lists `top` slow traces, and as many failed ones."""
    from streamer.results.filters import Selection
    from streamer.results.summary import SummaryCollector

    if top < 0:
        raise UsageError(f"--top must be at least 0, not {top}")
    selection = selection or Selection()
    summary = _collect(outputs, partial(SummaryCollector, top, selection)).summary
    _require_keys(outputs, selection)
    summary.lines_without_id = sum(output.lines_without_id for output in outputs)
    return summary


def matching_lines(outputs: Sequence[Output], selection: Selection) -> Iterator[bytes]:
    """Yields the JSON of each chosen trace, in the order of their starts."""
    from streamer.engine.scratch_database import scratch_database
    from streamer.results.finding import MatchCollector

    with scratch_database(outputs[0].temp_dir) as database:
        matches = _collect(outputs, partial(MatchCollector, selection, database))
        _require_keys(outputs, selection)
        yield from matches.lines()


def slowest_calls(
    outputs: Sequence[Output], service: str, selection: Selection, limit: int
) -> list[SlowCall]:
    from streamer.results.slow_calls import SlowCallCollector

    return _collect(outputs, partial(SlowCallCollector, service, selection, limit)).calls


def compare_at(outputs: Sequence[Output], filters: Filters, at: Moment) -> Comparison:
    """Compares the chosen traces that start before a time with those that start from it on."""
    from streamer.results.comparing import SidesCollector, compare_sides
    from streamer.results.moments import resolve
    from streamer.traces.times import format_time

    last_start = cache(partial(_last_start, outputs))
    selection = filters.selection(last_start)
    chosen = selection.criteria
    time = resolve("--at", at, filters.timezone, last_start)
    criteria = chosen._replace(until=min(time, chosen.until)), chosen._replace(since=max(time, chosen.since))
    before, after = _collect(outputs, partial(SidesCollector, selection, criteria)).sides
    _require_keys(outputs, selection)
    for side, when in ((before, "before"), (after, "at or after")):
        if not side.totals.traces:
            raise StreamerError(f"no chosen trace starts {when} {format_time(time * 1000)}; see --timezone")
    return compare_sides(before, after)


def compare_outputs(before: Sequence[Output], after: Sequence[Output], filters: Filters) -> Comparison:
    from streamer.results.comparing import SidesCollector, compare_sides

    sides = []
    for outputs, which in ((before, "first"), (after, "second")):
        selection = select(outputs, filters)
        [side] = _collect(outputs, partial(SidesCollector, selection, [selection.criteria])).sides
        _require_keys(outputs, selection)
        if not side.totals.traces:
            raise StreamerError(f"the {which} input has no chosen trace, so there is nothing to compare")
        sides.append(side)
    return compare_sides(*sides)


def _collect(outputs: Sequence[Output], new_collector: Callable[[], C]) -> C:
    return collect(partial(_trees, outputs), new_collector, outputs[0].temp_dir)


def _trees(outputs: Sequence[Output]) -> Iterator[Block]:
    return (block for output in outputs for block in output.trees(BLOCK_BYTES))


def _last_start(outputs: Sequence[Output]) -> int | None:
    lasts = map_blocks(lambda data: max(tally(data, Detail.TRACES).starts, default=None), _trees(outputs))
    return max((last for last in lasts if last is not None), default=None)


def _require_keys(outputs: Sequence[Output], selection: Selection) -> None:
    """Raises if no trace has some key of --where, since "none match" would then mislead. Warns of --grep."""
    if selection.unmet_text:
        log.warning(
            "no id, service, name or message has the text of --grep; "
            "for the value of another key, give --where KEY=VALUE, or --keep KEY with logs"
        )
    for key in sorted(selection.unmet_keys):
        if all(output.is_from_logs for output in outputs):
            raise StreamerError(f'no line that has an id has the key "{key}"')
        raise StreamerError(
            f'no trace has the key "{key}"; ask the logs, or write the output with --keep {key}'
        )
