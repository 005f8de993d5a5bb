"""Carries out the `show`, `summary`, `find`, `compare` and `explain` commands, and prints their answers."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import click
import msgspec

from streamer.cli.logs import log_to_terminal
from streamer.cli.options import given_options
from streamer.engine.workers.memory import keep_freed_memory
from streamer.errors import OutputClosedError, UsageError, explained
from streamer.results.answers import (
    compare_at,
    compare_outputs,
    matching_lines,
    select,
    summarise,
)
from streamer.results.drawing import Paint, draw_trace, unpainted
from streamer.results.narrowing import find_trace_in
from streamer.results.opening import open_traces
from streamer.results.output import Output
from streamer.traces.objects import trace_of
from streamer.zones import zone_named

# The arguments to `click.style` for each *role* that results/drawing.py gives a piece of text.
_STYLES: dict[str, dict[str, Any]] = {
    "call": {"fg": "blue"},
    "error": {"fg": "red"},
    "soft": {"dim": True},
    "title": {"bold": True},
}


def show(id: str, as_json: bool, folds: bool, options: dict[str, Any]) -> None:
    if not options["input"] and os.path.exists(id):  # The only argument is a file, so the id was left out.
        raise UsageError(f"give the trace's id before the input: streamer show ID {id}")
    inputs = _inputs(options)
    trace, line = find_trace_in(inputs, given_options(options), id, may_fork=True)
    columns = shutil.get_terminal_size(fallback=(100, 0)).columns
    bar_width = min(40, max(10, columns // 4))
    if as_json:
        _print([line.decode()])
    else:
        zone = zone_named(options["timezone"]) if options["timezone"] else None
        _print(draw_trace(trace, bar_width, _painter(), folds, zone))


def summary(top: int, as_json: bool, options: dict[str, Any]) -> None:
    from streamer.results.filters import Filters
    from streamer.results.reporting import draw_summary

    filters = Filters.take_from(options)
    with _open_inputs(options) as outputs:
        totals = summarise(outputs, top, select(outputs, filters))
    if as_json:
        _print([msgspec.json.encode(totals).decode()])
    else:
        _print(draw_summary(totals, top, zone_named(filters.timezone or "UTC"), _painter()))


def find(as_json: bool, follows: bool, options: dict[str, Any]) -> int:
    from streamer.results.filters import Filters
    from streamer.results.finding import matches_in
    from streamer.results.reporting import match_line

    filters = Filters.take_from(options)
    zone, paint = zone_named(filters.timezone or "UTC"), _painter()

    def print_matches(lines: Iterable[bytes]) -> None:
        _print(line.decode() if as_json else match_line(trace_of(line), zone, paint) for line in lines)

    if not follows:
        with _open_inputs(options) as outputs:
            print_matches(matching_lines(outputs, select(outputs, filters)))
        return 0
    from streamer.results.watching import RecentTrees, are_outputs, new_matches

    inputs = _inputs(options)
    prefix = options.pop("table_prefix")
    selection = filters.selection(last_start=lambda: None)
    if are_outputs(inputs, prefix):
        for line in new_matches(inputs, prefix, selection):
            print_matches([line])
    from streamer.cli.following import follow_logs

    options = given_options(options) | {"input": inputs}
    recent = RecentTrees()

    def print_if_chosen(tree: bytes) -> None:
        print_matches(line for _, _, line in matches_in(recent.joined(tree), selection))

    return follow_logs(options, print_if_chosen)


def compare(at: str | None, top: int, as_json: bool, options: dict[str, Any]) -> None:
    from streamer.results.filters import Filters
    from streamer.results.reporting import draw_comparison

    filters = Filters.take_from(options)
    if at is not None:
        with _open_inputs(options) as outputs:
            comparison = compare_at(outputs, filters, at)
    elif len(options["input"]) == 2:
        first, second = _inputs(options)
        given = given_options(options)
        with open_traces([first], given, may_fork=True) as before, open_traces([second], given) as after:
            comparison = compare_outputs(before, after, filters)
    else:
        raise UsageError("give --at TIME and any inputs, or just two inputs: BEFORE AFTER")
    if as_json:
        _print([msgspec.json.encode(comparison).decode()])
    else:
        _print(draw_comparison(comparison, top, zone_named(filters.timezone or "UTC"), _painter()))


def explain(options: dict[str, Any]) -> None:
    import anyio

    from streamer.job import TracesJob
    from streamer.logs.sampling.explaining import as_toml
    from streamer.runners.explaining import explain_logs

    if not options["input"] and os.isatty(0):
        raise UsageError("there is no input; name a log, or pipe one in")
    log_to_terminal("info", options.pop("quiet"))
    job = TracesJob(**given_options(options), dry_run=True, rejects=os.devnull)
    _print(as_toml(anyio.run(explain_logs, job)))


def _open_inputs(options: dict[str, Any]) -> AbstractContextManager[list[Output]]:
    inputs = _inputs(options)
    return open_traces(inputs, given_options(options), may_fork=True)


def _inputs(options: dict[str, Any]) -> list[str]:
    """Starts the log, and returns the inputs. It takes `quiet` and `input` out of `options`."""
    log_to_terminal("info", options.pop("quiet"))
    inputs = options.pop("input")
    if not inputs and os.isatty(0):
        raise UsageError("there is no input; name logs or an output, or pipe one in")
    keep_freed_memory()
    return list(inputs or ["-"])


def _painter() -> Paint:
    """Returns the function that colours text by its role, or one that leaves it plain if colours are not wanted."""
    has_colours = os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if not has_colours:
        return unpainted
    return lambda text, role: click.style(text, **_STYLES[role])


def _print(lines: Iterable[str]) -> None:
    with explained("write to stdout"):
        try:
            sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise OutputClosedError from None
