"""Words the answers of `summary`, `find` and `compare` as lines of text.

Figures come first on each line, so that no name can push them out of their columns. A *head* is one trace in brief.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

from streamer.names import counted, escaped
from streamer.results.causes import failure_of
from streamer.results.drawing import Paint, local_time, spelled_duration, unpainted
from streamer.results.heads import head_of
from streamer.results.routes import route_of
from streamer.traces.objects import Trace

if TYPE_CHECKING:
    from streamer.results.causes import Cause
    from streamer.results.comparing import Change, Comparison, RareRoute
    from streamer.results.figures import Figures
    from streamer.results.heads import TraceHead
    from streamer.results.summary import NameSummary, Summary

_FIGURE_HEADINGS = ["calls", "errors", "p50", "p95", "p99", "own time"]
_HEIGHTS = "▁▂▃▄▅▆▇█"


def match_line(trace: Trace, zone: tzinfo, paint: Paint = unpainted) -> str:
    """Words one trace for `find`."""
    head = head_of(trace)
    figures = f"{local_time(head.start, zone, 'milliseconds')}  {spelled_duration(head.duration_us):>8}"
    first_call = f"{head.service} {route_of(head.name)}".strip()
    line = f"{figures}  {escaped(head.id)}  {escaped(first_call)}"
    if failure := failure_of(trace):
        failed_call = f"{failure.service} {route_of(failure.name)}".strip()
        where = "" if failed_call == first_call else f" in {failed_call}"
        line += f"  {paint('ERROR', 'error')}{escaped(where + (failure.reason and f': {failure.reason}'))}"
    return line


def draw_comparison(
    comparison: Comparison, top: int, zone: tzinfo, paint: Paint = unpainted
) -> Iterator[str]:
    """Yields the totals of both sides, the first `top` changes, the new causes, and what could not be compared."""
    for label, side in (("before", comparison.before), ("after", comparison.after)):
        yield f"{label}: {counted(side.traces, 'trace')}, {side.failed_traces:,} failed"
    if not comparison.changes:
        yield "no service or name has changed by more than chance would explain"
    headings = ["added to a trace", "own time", "p50", "p95", "calls", "errors"]
    yield from _table("what changed", headings, list(map(_change_row, comparison.changes[:top])), paint)
    if len(comparison.changes) > top:
        yield f"and {len(comparison.changes) - top:,} more; see --top"
    yield from _causes("new causes of failure", comparison.new_causes, top, zone, paint)
    rare_rows = [[_route_label(route)] for route in comparison.rare_routes]
    yield from _table("in too few traces for their times to be compared", [], rare_rows[:top], paint)
    if len(rare_rows) > top:
        yield f"and {len(rare_rows) - top:,} more; see --top"


def _route_label(route: Change | RareRoute) -> str:
    return f"{route.service} {'(other names)' if route.name is None else route.name}".strip()


def _change_row(change: Change) -> list[str]:
    def spelled(side: Figures) -> list[str]:
        times = side.self_us // side.calls if side.calls else None, side.p50_us, side.p95_us
        error_rate = f"{100 * side.errors / side.calls:.3g}%" if side.calls else "-"
        return [
            *("-" if time is None else spelled_duration(time) for time in times),
            f"{side.calls:,}",
            error_rate,
        ]

    pairs = [f"{old} → {new}" for old, new in zip(spelled(change.before), spelled(change.after), strict=True)]
    added = ("+" if change.added_us > 0 else "") + spelled_duration(change.added_us)
    return [added, *pairs, f"{_route_label(change)}: {', '.join(change.what)}"]


def _chart(summary: Summary, zone: tzinfo, paint: Paint) -> Iterator[str]:
    """Yields a line of bars each for the traces, the failures and the p95 of each period, if there are several."""
    periods = summary.periods
    if len(periods) < 2:
        return
    yield ""
    yield paint(
        f"each {spelled_duration(summary.period_us)} from {local_time(periods[0].start, zone)}", "title"
    )
    for label, values, spell in (
        ("traces", [period.traces for period in periods], "{:,}".format),
        ("failed", [period.failed_traces for period in periods], "{:,}".format),
        ("p95", [period.p95_us or 0 for period in periods], spelled_duration),
    ):
        if most := max(values):
            bars = "".join(
                _HEIGHTS[(len(_HEIGHTS) * value - 1) // most] if value else " " for value in values
            )
            yield f"{label:>6} {paint(bars, 'error' if label == 'failed' else 'call')} up to {spell(most)}"


def _causes(title: str, causes: Sequence[Cause], top: int, zone: tzinfo, paint: Paint) -> Iterator[str]:
    if not (causes and top):
        return
    yield ""
    yield paint(title, "title")
    width = len(f"{causes[0].count:,}")
    for cause in causes[:top]:
        text = "(other causes)" if cause.cause is None else cause.cause or "(no message)"
        first, last = local_time(cause.first, zone), local_time(cause.last, zone)
        when = f"at {first}" if first == last else f"from {first} to {last}"
        yield escaped(f"{cause.count:>{width},} × {text}")
        detail = f"in {f'{cause.service} {cause.name}'.strip()}, {when}, as in {cause.example}"
        yield " " * (width + 3) + paint(escaped(detail), "soft")
    if len(causes) > top:
        yield f"and {len(causes) - top:,} more"


def draw_summary(summary: Summary, top: int, zone: tzinfo, paint: Paint = unpainted) -> Iterator[str]:
    """Yields the totals of a summary, and then its tables. Each service is listed with its first `top` names."""
    yield f"{counted(summary.traces, 'trace')}, {summary.failed_traces:,} failed, {counted(summary.calls, 'call')}"
    if summary.lines_without_id:
        yield f"{counted(summary.lines_without_id, 'line')} had no id, so that no trace has what was logged there"
    if summary.skewed_calls:
        yield f"moved {counted(summary.skewed_calls, 'call')} whose clock disagrees with the caller's"
    yield from _chart(summary, zone, paint)
    yield from _causes("failures by cause", summary.causes, top, zone, paint)
    yield from _table("service and name", _FIGURE_HEADINGS, _service_rows(summary, top), paint)
    for title, edges in (
        ("who calls whom", summary.edges),
        ("who calls whom, placed by time", summary.edges_by_time),
    ):
        rows = [[f"{edge.calls:,}", f"{edge.errors:,}", f"{edge.caller} → {edge.service}"] for edge in edges]
        yield from _table(title, ["calls", "errors"], rows, paint)
    for title, heads in (("slowest traces", summary.slowest), ("latest failed traces", summary.failed)):
        yield from _table(title, ["duration", "calls", "errors"], list(map(_trace_row, heads)), paint)


def _table(title: str, headings: list[str], rows: list[list[str]], paint: Paint) -> Iterator[str]:
    """Yields a blank line and a table, unless there are no rows. A row has a figure for each heading, and a label."""
    if not rows:
        return
    widths = [max(len(row[column]) for row in [headings, *rows]) for column in range(len(headings))]

    def line_of(row: list[str]) -> str:
        *figures, label = row
        return "  ".join([*map(str.rjust, figures, widths), escaped(label)])

    yield ""
    yield paint(line_of([*headings, title]), "title")
    yield from map(line_of, rows)


def _service_rows(summary: Summary, top: int) -> list[list[str]]:
    rows = []
    for service in summary.services:
        rows.append([*_spelled_figures(service), service.service or "(no service)"])
        # A lone "(no name)" would only repeat the service's row.
        if not any(entry.name for entry in service.names):
            continue
        for entry in service.names[:top]:
            rows.append([*_spelled_figures(entry), f"  {_name_label(entry)}"])
        if len(service.names) > top:
            no_figures = [""] * len(_FIGURE_HEADINGS)
            rows.append([*no_figures, f"  and {len(service.names) - top:,} more"])
    return rows


def _name_label(entry: NameSummary) -> str:
    if entry.name is None:
        return "(other names)"
    return entry.name or "(no name)"


def _spelled_figures(figures: Figures) -> list[str]:
    times = figures.p50_us, figures.p95_us, figures.p99_us, figures.self_us
    spelled_times = ["-" if time is None else spelled_duration(time) for time in times]
    return [f"{figures.calls:,}", f"{figures.errors:,}", *spelled_times]


def _trace_row(head: TraceHead) -> list[str]:
    name = f"{head.service} {head.name}".strip()
    if head.cause in ("", name):
        description = name
    elif head.cause.startswith(f"{name}: "):  # The cause already starts with the trace's name.
        description = head.cause
    else:
        description = f"{name} ← {head.cause}"
    label = f"{head.id}  {description}"
    return [spelled_duration(head.duration_us), f"{head.calls:,}", f"{head.errors:,}", label]
