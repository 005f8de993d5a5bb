"""Draws a trace as lines of text, for `show`.

Figures come first on each line, so that no name can push them out of their columns. A *step* is one row of a
trace's waterfall: a call (a span), an event or a missing caller (waterfall.py). An *orphan* is a span that was rejected
because no chain of callers leads to it from the root.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import tzinfo

from streamer.names import counted, escaped
from streamer.results.waterfall import Step, length_of, steps_of
from streamer.traces.objects import Trace, calls_in
from streamer.traces.times import instant

# It takes a text and its *role*, and returns the text styled for a terminal. The roles are call, error, soft (dimmed)
# and title.
Paint = Callable[[str, str], str]
_MOST_INDENTS = 20
_TIME_WIDTH = 9
_BAR_CHARACTERS = {"call": "█", "event": "·", "missing": "░"}
_OFF_CRITICAL_PATH = "▒"
_UNITS = (("d", 86_400 * 10**6), ("h", 3_600 * 10**6), ("min", 60 * 10**6), ("s", 10**6), ("ms", 10**3))


def unpainted(text: str, role: str) -> str:
    return text


def spelled_duration(microseconds: int) -> str:
    """Spells a duration to three digits, in the largest unit that it fills once it is rounded."""
    # 0.9995 is the least that rounds to 1 at three digits, so 999.6 ms is shown as 1 s.
    filled_units = ((unit, size) for unit, size in _UNITS if abs(microseconds) >= 0.9995 * size)
    unit, size = next(filled_units, ("µs", 1))
    three_digits = float(f"{microseconds / size:.3g}")
    return f"{three_digits:,.9g} {unit}"  # The precision of 9 avoids an exponent, as in 1e+03.


def local_time(time: str, zone: tzinfo, precision: str = "seconds") -> str:
    try:
        return instant(time).astimezone(zone).isoformat(timespec=precision).replace("+00:00", "Z")
    except OverflowError:  # It is at the very start or end of the calendar.
        return time


def draw_trace(
    trace: Trace,
    bar_width: int = 30,
    paint: Paint = unpainted,
    folds: bool = True,
    zone: tzinfo | None = None,
) -> Iterator[str]:
    """Yields a heading and a time axis, and then a bar, a time and an indented label for each step.

    Without a zone, the heading has the trace's start as it was logged.
    """
    steps = steps_of(trace, folds)
    yield _trace_heading(trace, zone, paint)
    trace_length = length_of(steps) or 1
    yield paint(_axis(length_of(steps), bar_width), "soft")
    margin = " " * (bar_width + 1 + _TIME_WIDTH + 2)  # as wide as a bar and a time
    for step in steps:
        bar = paint(_bar(step, trace_length, bar_width), _bar_role(step))
        indent = "  " * min(step.depth, _MOST_INDENTS)
        if step.depth > _MOST_INDENTS:
            indent += f"({step.depth}) "
        label, *further_lines = _label(step, paint)
        yield f"{bar} {_step_time(step):>{_TIME_WIDTH}}  {indent}{label}"
        for line in further_lines:
            yield f"{margin}{indent}  {paint(line, 'soft')}"


def _axis(length: int, width: int) -> str:
    """Labels the start and the end of the bars, and their middle if there is room."""
    middle, end = spelled_duration(length // 2), spelled_duration(length)
    start = "0"
    if width // 2 > len(middle) + len(end) - 3 and length:
        start = start.ljust((width - len(middle)) // 2, "─") + middle
    return start.ljust(width - len(end), "─") + end


def _trace_heading(trace: Trace, zone: tzinfo | None, paint: Paint) -> str:
    calls = [call for call, _ in calls_in(trace.root) if call.span]
    failed_calls = [call for call in calls if call.error]
    start = local_time(trace.root.start, zone, "milliseconds") if zone else trace.root.start
    facts = [start, counted(len(calls), "call")]
    if failed_calls:
        facts.append(f"{len(failed_calls):,} failed")
    if trace.orphans:
        facts.append(f"{counted(trace.orphans, 'orphan')} left out")
    return f"{paint(escaped(trace.id), 'title')}  {escaped(', '.join(facts))}"


def _bar(step: Step, trace_length: int, width: int) -> str:
    """Draws where a step lies in its trace, with at least one character, padded to the width."""
    left, right = sorted(width * time / trace_length for time in (step.start, step.end))
    offset = min(int(left), width - 1)
    length = 1 if left == right else max(1, round(right) - offset)
    is_call = step.kind in ("call", "folded")
    character = (
        _OFF_CRITICAL_PATH
        if is_call and not step.critical
        else _BAR_CHARACTERS["call" if is_call else step.kind]
    )
    return (" " * offset + character * length).ljust(width)


def _bar_role(step: Step) -> str:
    if step.error:
        return "error"
    return "call" if step.kind == "call" else "soft"


def _step_time(step: Step) -> str:
    """Spells how long a call took, or how far into the trace an event came."""
    if step.kind == "call":
        return spelled_duration(step.end - step.start)
    if step.kind == "folded":
        return spelled_duration(step.total)
    if step.kind == "event":
        return f"+{spelled_duration(step.start)}"
    return ""


def _label(step: Step, paint: Paint) -> list[str]:
    """Returns a step's painted label, and then any further lines of an event's message, unpainted."""
    if step.kind == "missing":
        return [paint(escaped(f"missing call {step.span}"), "soft")]
    attributes = [paint(escaped(attribute), "soft") for attribute in step.attributes]
    if step.kind == "event":
        first_line, *further_lines = (escaped(line.expandtabs(4)) for line in step.text.splitlines() or [""])
        if step.title:
            first_line = f"{escaped(step.title)}: {first_line}"
        message = paint(first_line, "error" if step.error else "soft")
        return ["  ".join([message, *attributes]), *further_lines]
    service = paint(escaped(step.title), "title") if step.title else ""
    name = " ".join(filter(None, (service, escaped(step.text))))
    marks = [paint("ERROR", "error")] if step.error else []
    if step.kind == "folded":
        return ["  ".join([f"{step.count:,} more × {name}", *marks])]
    moved = f": moved {'later' if step.skew > 0 else 'earlier'} by {spelled_duration(abs(step.skew))}"
    marks += [paint(f"({mark}{moved if mark == 'skewed' else ''})", "soft") for mark in step.marks]
    return ["  ".join([name or escaped(step.span), *marks, *attributes])]
