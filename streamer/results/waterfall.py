"""A trace as the rows of a waterfall, which the terminal and the dashboard both draw."""

from typing import Any, Literal

import msgspec

from streamer.results.tally import extent, is_placeholder
from streamer.traces.objects import ERROR_LEVELS, Call, Event, Trace
from streamer.traces.times import instant, microseconds

_encode = msgspec.json.Encoder(decimal_format="number").encode


class Step(msgspec.Struct, omit_defaults=True):
    """A call, one of its events, or a caller that some calls name and that was not logged."""

    kind: Literal["call", "event", "missing"]
    depth: int
    start: int  # microseconds since the trace's first time
    end: int
    title: str  # the service, or the level
    text: str = ""  # the name, or the message
    span: str = ""
    error: bool = False
    marks: list[str] = []
    attributes: list[str] = []  # each as KEY=VALUE


def steps_of(trace: Trace) -> list[Step]:
    """Depth first. Within a call, its events and children are in the order of their times."""
    steps = []
    todo: list[Step | tuple[Call, int]] = _below([trace.root], 0)[::-1]
    while todo:
        if isinstance(item := todo.pop(), Step):
            steps.append(item)
            continue
        call, depth = item
        if not is_placeholder(call):
            steps.append(_call_step(call, depth))
            depth += 1
        todo += _below(call.calls, depth, [_event_step(own, depth) for own in call.events])[::-1]
    first = min((min(step.start, step.end) for step in steps), default=0)
    for step in steps:
        step.start, step.end = step.start - first, step.end - first
    return steps


def length_of(steps: list[Step]) -> int:
    return max((max(step.start, step.end) for step in steps), default=0)


def _call_step(call: Call, depth: int) -> Step:
    start, end = extent(call)
    marks = ["inferred"] * call.inferred + ["detached"] * call.detached
    return Step(
        "call",
        depth,
        start,
        end,
        call.service,
        call.name,
        call.span,
        call.error,
        marks,
        _pairs(call.attributes),
    )


def _event_step(event: Event, depth: int) -> Step:
    time, is_error = microseconds(instant(event.time)), event.level in ERROR_LEVELS
    return Step(
        "event", depth, time, time, event.level, event.message, "", is_error, [], _pairs(event.attributes)
    )


def _below(calls: list[Call], depth: int, events: list[Step] | None = None) -> list[Step | tuple[Call, int]]:
    """Calls that name one missing caller go under a step for it."""
    groups: list[tuple[int, list[Step | tuple[Call, int]]]] = [(own.start, [own]) for own in events or ()]
    missing: dict[str, tuple[Step, list[Step | tuple[Call, int]]]] = {}
    for call in calls:
        start, end = extent(call)
        if not call.caller:
            groups.append((start, [(call, depth)]))
            continue
        if call.caller not in missing:
            step = Step("missing", depth, start, end, "missing call", span=call.caller)
            missing[call.caller] = step, [step]
            groups.append((start, missing[call.caller][1]))
        step, group = missing[call.caller]
        step.end = max(step.end, end)
        group.append((call, depth + 1))
    return [item for _, group in sorted(groups, key=lambda pair: pair[0]) for item in group]


def _pairs(attributes: dict[str, Any]) -> list[str]:
    return [
        f"{key}={own if isinstance(own, str) else _encode(own).decode()}" for key, own in attributes.items()
    ]
