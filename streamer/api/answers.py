"""Provides `show`, `summary`, `find` and `compare`, which answer questions about traces, as Python functions."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from anyio import to_thread

from streamer.api.jobs import require_no_loop
from streamer.errors import UsageError
from streamer.results.answers import (
    compare_at,
    compare_outputs,
    matching_lines,
    select,
    summarise,
)
from streamer.results.comparing import Comparison
from streamer.results.drawing import draw_trace
from streamer.results.filters import Filters
from streamer.results.moments import Moment
from streamer.results.narrowing import find_trace_in
from streamer.results.opening import open_traces
from streamer.results.summary import Summary
from streamer.traces.objects import Trace, trace_of

Location = str | os.PathLike[str]


def show(id: str, input: Location | Iterable[Location], **options: Any) -> Trace:
    """Finds the trace with this id in logs or outputs. If a daemon wrote it in several parts, they are joined.

    `options` are those of a TracesJob. Raises NotFoundError if no trace has the id.
    """
    require_no_loop("ashow")
    trace, _ = find_trace_in(_locations(input), options, id)
    return trace


def summary(input: Location | Iterable[Location], top: int = 10, **options: Any) -> Summary:
    """Summarises the traces in logs or outputs, listing `top` slow traces and as many failed ones.

    `options` are the filters, and those of a TracesJob.
    """
    require_no_loop("asummary")
    filters = Filters.take_from(options)
    with open_traces(_locations(input), options) as outputs:
        return summarise(outputs, top, select(outputs, filters))


def find(input: Location | Iterable[Location], **options: Any) -> Iterator[Trace]:
    """Yields the traces that pass the filters among `options`, in the order of their starts."""
    require_no_loop("afind")
    filters = Filters.take_from(options)

    def traces() -> Iterator[Trace]:
        with open_traces(_locations(input), options) as outputs:
            yield from map(trace_of, matching_lines(outputs, select(outputs, filters)))

    return traces()


def compare(
    input: Location | Iterable[Location],
    after: Location | Iterable[Location] | None = None,
    at: Moment | None = None,
    **options: Any,
) -> Comparison:
    """Ranks what has changed in the input `at` a time, or between it and the input `after`."""
    require_no_loop("acompare")
    filters = Filters.take_from(options)
    if (after is None) == (at is None):
        raise UsageError("give either after or at")
    with open_traces(_locations(input), options) as outputs:
        if at is not None:
            return compare_at(outputs, filters, at)
        with open_traces(_locations(after or ()), options) as later_outputs:
            return compare_outputs(outputs, later_outputs, filters)


async def afind(input: Location | Iterable[Location], **options: Any) -> list[Trace]:
    """Runs `find` in a thread, and returns all its traces."""
    return await to_thread.run_sync(lambda: list(find(input, **options)), abandon_on_cancel=True)


async def acompare(*inputs: Any, **options: Any) -> Comparison:
    """Runs `compare` in a thread. If it is cancelled, the thread still reads to the end."""
    return await to_thread.run_sync(partial(compare, *inputs, **options), abandon_on_cancel=True)


async def ashow(id: str, input: Location | Iterable[Location], **options: Any) -> Trace:
    """Runs `show` in a thread. If it is cancelled, the thread still reads to the end."""
    return await to_thread.run_sync(partial(show, id, input, **options), abandon_on_cancel=True)


async def asummary(input: Location | Iterable[Location], top: int = 10, **options: Any) -> Summary:
    """Runs `summary` in a thread. If it is cancelled, the thread still reads to the end."""
    return await to_thread.run_sync(partial(summary, input, top, **options), abandon_on_cancel=True)


def waterfall(trace: Trace) -> str:
    """Draws a trace as `streamer show` does, without colours."""
    return "\n".join(draw_trace(trace))


def _locations(input: Location | Iterable[Location]) -> list[str]:
    locations = [input] if isinstance(input, str | os.PathLike) else input
    return [os.fspath(location) for location in locations]
