"""Answers as text. Figures come first on each line, so that no name can push them out of their columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from streamer.names import counted, escaped
from streamer.results.waterfall import Step, length_of, steps_of
from streamer.traces.objects import Trace

if TYPE_CHECKING:
    from streamer.results.heads import TraceHead
    from streamer.results.summary import Figures, Summary

Paint = Callable[[str, str], str]  # from a text and its role: call, error, soft or title
_MOST_INDENTS = 20
_UNITS = (("d", 86_400 * 10**6), ("h", 3_600 * 10**6), ("min", 60 * 10**6), ("s", 10**6), ("ms", 10**3))


def unpainted(text: str, role: str) -> str:
    return text


def spelled_duration(microseconds: int) -> str:
    """To three digits, in the largest unit that it fills."""
    unit, size = next((own for own in _UNITS if abs(microseconds) >= 0.9995 * own[1]), ("µs", 1))
    return f"{float(f'{microseconds / size:.3g}'):,.9g} {unit}"


def draw_trace(trace: Trace, bar_width: int = 30, paint: Paint = unpainted) -> Iterator[str]:
    steps = steps_of(trace)
    calls = [step for step in steps if step.kind == "call"]
    whole = length_of(steps) or 1
    facts = [trace.root.start, counted(len(calls), "call")]
    facts += [f"{failed:,} failed"] if (failed := sum(call.error for call in calls)) else []
    facts += [f"{counted(trace.orphans, 'orphan')} left out"] if trace.orphans else []
    yield f"{paint(escaped(trace.id), 'title')}  {escaped(', '.join(facts))}"
    for step in steps:
        first, last = sorted(bar_width * time / whole for time in (step.start, step.end))
        offset = min(int(first), bar_width - 1)
        mark = {"call": "█", "event": "·", "missing": "░"}[step.kind]
        bar = (" " * offset + mark * (1 if first == last else max(1, round(last) - offset))).ljust(bar_width)
        time = {
            "call": spelled_duration(step.end - step.start),
            "event": f"+{spelled_duration(step.start)}",
            "missing": "",
        }[step.kind]
        role = "error" if step.error else "call" if step.kind == "call" else "soft"
        indent = "  " * min(step.depth, _MOST_INDENTS) + f"({step.depth}) " * (step.depth > _MOST_INDENTS)
        label, *more = _label(step, paint)
        yield f"{paint(bar, role)} {time:>9}  {indent}{label}"
        for line in more:
            yield f"{'':{bar_width + 12}}{indent}  {paint(line, 'soft')}"


def _label(step: Step, paint: Paint) -> list[str]:
    attributes = [paint(escaped(own), "soft") for own in step.attributes]
    if step.kind == "missing":
        return [paint(escaped(f"missing call {step.span}"), "soft")]
    if step.kind == "event":
        first, *more = (escaped(own.expandtabs(4)) for own in step.text.splitlines() or [""])
        text = f"{escaped(step.title)}: " * bool(step.title) + first
        return ["  ".join([paint(text, "error" if step.error else "soft"), *attributes]), *more]
    name = " ".join(filter(None, (step.title and paint(escaped(step.title), "title"), escaped(step.text))))
    marks = [paint("ERROR", "error")] * step.error + [paint(f"({own})", "soft") for own in step.marks]
    return ["  ".join([name or escaped(step.span), *marks, *attributes])]


def draw_summary(summary: Summary, top: int, paint: Paint = unpainted) -> Iterator[str]:
    """With the first `top` names of each service."""
    yield f"{counted(summary.traces, 'trace')}, {summary.failed_traces:,} failed, {counted(summary.calls, 'call')}"
    if summary.lines_without_id:
        yield f"{counted(summary.lines_without_id, 'line')} had no id, so that no trace has what was logged there"

    def table(title: str, headings: list[str], rows: list[list[str]]) -> Iterator[str]:
        widths = [max(len(row[at]) for row in [headings, *rows]) for at in range(len(headings))]
        for row in [[*headings, title], *rows] if rows else ():
            line = "  ".join([*map(str.rjust, row, widths), escaped(row[-1])])
            yield from ("", paint(line, "title")) if row[-1] is title else (line,)

    rows = []
    for service in summary.services:
        rows.append([*_figures(service), service.service or "(no service)"])
        names = service.names if any(own.name for own in service.names) else []
        for own in names[:top]:
            rows.append(
                [*_figures(own), f"  {'(other names)' if own.name is None else own.name or '(no name)'}"]
            )
        rows += [[*[""] * 6, f"  and {len(names) - top:,} more"]] if len(names) > top else []
    yield from table("service and name", ["calls", "errors", "p50", "p95", "p99", "own time"], rows)
    rows = [[f"{own.calls:,}", f"{own.errors:,}", f"{own.caller} → {own.service}"] for own in summary.edges]
    yield from table("who calls whom", ["calls", "errors"], rows)
    for title, heads in (("slowest traces", summary.slowest), ("latest failed traces", summary.failed)):
        yield from table(title, ["duration", "calls", "errors"], list(map(_head, heads)))


def _figures(own: Figures) -> list[str]:
    times = own.p50_us, own.p95_us, own.p99_us, own.self_us
    return [
        f"{own.calls:,}",
        f"{own.errors:,}",
        *("-" if time is None else spelled_duration(time) for time in times),
    ]


def _head(head: TraceHead) -> list[str]:
    name = f"{head.service} {head.name}".strip()
    cause = head.cause and (
        head.cause.removeprefix(name) if head.cause.startswith(f"{name}: ") else f" ← {head.cause}"
    )
    label = f"{head.id}  {name}{cause * (head.cause != name)}"
    return [spelled_duration(head.duration_us), f"{head.calls:,}", f"{head.errors:,}", label]
