"""What the trees of one block add up to. Times are in microseconds."""

from array import array
from collections import Counter, defaultdict
from functools import partial

import msgspec

from streamer.kernel import kernel_in_use
from streamer.traces.objects import Call, trace_of
from streamer.traces.times import instant, microseconds


class Operation(msgspec.Struct):
    """The calls of one service and name."""

    calls: int = 0
    errors: int = 0
    own: int = 0  # the time in which none of their children ran
    longest: int = 0
    durations: dict[int, int] = msgspec.field(default_factory=dict)  # a count for each known one, `rounded`


class Tally(msgspec.Struct):
    # For each tree:
    ids: list[str] = []
    offsets: "array[int]" = msgspec.field(default_factory=partial(array, "q"))  # of its line
    starts: "array[int]" = msgspec.field(default_factory=partial(array, "q"))
    durations: "array[int]" = msgspec.field(default_factory=partial(array, "q"))
    failed: bytearray = bytearray()
    # In the order in which they first occur:
    operations: dict[tuple[str, str], Operation] = {}  # by service and name
    edges: dict[tuple[str, str, bool], int] = {}  # by caller, service and error


def rounded(duration: int) -> int:
    """Within 0.5%, to one of 350 round numbers for each power of ten."""
    step = 1
    while duration >= 1000 * step:
        step *= 10
    step *= 1 if duration < 200 * step else 2 if duration < 500 * step else 5
    return (duration + step // 2) // step * step


def extent(call: Call) -> tuple[int, int]:
    return microseconds(instant(call.start)), microseconds(instant(call.end))


def is_placeholder(call: Call) -> bool:
    """Whether it is a root that only stands over several calls."""
    return not call.span


def tally(data: bytes, with_calls: bool = True) -> Tally:
    """Raises ValueError. Without `with_calls`, it has no operations and edges."""
    if kernel_in_use() == "compiled":
        from streamer.results._kernel import tally as compiled

        if found := compiled(data, with_calls):
            *trees, operations, edges = found
            return Tally(*trees, {key: Operation(*own) for key, own in operations.items()}, edges)  # type: ignore[call-arg]
    return plain_tally(data, with_calls)


def plain_tally(data: bytes, with_calls: bool = True) -> Tally:
    result, offset = Tally(), 0
    operations, edges = defaultdict[tuple[str, str], Operation](Operation), Counter[tuple[str, str, bool]]()
    for line in data.split(b"\n"):
        offset += len(line) + 1
        if not line.strip():
            continue
        trace, has_failed = trace_of(line), False
        start, end = times = extent(trace.root)
        todo: list[tuple[Call, tuple[int, int], Call | None]] = [(trace.root, times, None)]
        while todo:
            call, times, parent = todo.pop()
            below = list(map(extent, call.calls))
            todo += [(child, own, call) for child, own in zip(call.calls[::-1], below[::-1], strict=True)]
            has_failed |= call.error
            if with_calls and not is_placeholder(call):
                _count(operations[call.service, call.name], call, *times, below)
                if parent and not (call.detached or is_placeholder(parent)):
                    edges[parent.service, call.service, call.error] += 1
        result.ids.append(trace.id)
        result.offsets.append(offset - len(line) - 1)
        result.starts.append(start)
        result.durations.append(end - start)
        result.failed.append(has_failed)
    result.operations, result.edges = dict(operations), dict(edges)
    return result


def _count(operation: Operation, call: Call, start: int, end: int, below: list[tuple[int, int]]) -> None:
    own, covered_until = max(0, end - start), start
    for began, ended in below:  # They are sorted by their starts.
        began, ended = max(began, covered_until), min(ended, end)
        if ended > began:
            own, covered_until = own - (ended - began), ended
    operation.calls += 1
    operation.errors += call.error
    operation.own += own
    if end < start or (call.inferred and not call.events):  # A clock was wrong, or only one time was logged.
        return
    operation.longest = max(operation.longest, end - start)
    duration = rounded(end - start)
    operation.durations[duration] = operation.durations.get(duration, 0) + 1
