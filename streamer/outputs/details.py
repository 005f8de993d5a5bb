"""The details of linked calls, and their events, as the columns of tables."""

from array import array
from typing import NamedTuple

from streamer.kernel import compiled_in
from streamer.traces.linked import LinkedSpans
from streamer.traces.spans import Details, decode_details
from streamer.traces.times import instant, microseconds

CALL_COLUMNS = ("name", "error", "inferred", "detached", "attributes")
EVENT_COLUMNS = ("trace_id", "span_id", "service", "level", "message", "attributes")
_NO_DETAILS = Details()


class DetailColumns(NamedTuple):
    """Each trace's events are numbered from 1 in the order of their times, and then in that of their calls."""

    of_calls: dict[str, list[str]]  # by CALL_COLUMNS
    of_events: dict[str, list[str]]  # by EVENT_COLUMNS
    positions: "array[int]"
    times: "array[int]"  # in microseconds since 1970
    event_bounds: list[int]  # Tree i has the events from event_bounds[i] to event_bounds[i + 1].


def detail_columns(linked: LinkedSpans) -> DetailColumns:
    columns = DetailColumns(
        {name: [] for name in CALL_COLUMNS}, {name: [] for name in EVENT_COLUMNS}, array("q"), array("q"), [0]
    )
    add_details(linked, columns)
    return columns


@compiled_in("streamer.outputs._details")
def add_details(linked: LinkedSpans, columns: DetailColumns) -> None:
    for tree in range(len(linked.trace)):
        add_tree(linked, tree, columns)


def add_tree(linked: LinkedSpans, tree: int, columns: DetailColumns) -> None:
    events = []
    for call in linked.spans_of(tree):
        details = decode_details(linked.details[call]) if linked.details[call] else _NO_DETAILS
        flags = ("1" if flag else "0" for flag in (details.error, details.inferred, details.detached))
        _add_row(columns.of_calls, details.name, *flags, bytes(details.attributes).decode())
        events += [(microseconds(instant(event.time)), call, event) for event in details.events]
    events.sort(key=lambda entry: entry[0])
    for position, (time, call, event) in enumerate(events, 1):
        of_call = linked.trace[tree], linked.id[call], linked.service[call]
        _add_row(columns.of_events, *of_call, event.level, event.message, bytes(event.attributes).decode())
        columns.positions.append(position)
        columns.times.append(time)
    columns.event_bounds.append(len(columns.times))


def _add_row(columns: dict[str, list[str]], *values: str) -> None:
    for column, value in zip(columns.values(), values, strict=True):
        column.append(value)
