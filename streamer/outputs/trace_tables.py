"""Linked spans as rows of the `traces`, `spans` and `events` tables."""

import logging
from array import array
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain, pairwise, repeat
from operator import attrgetter, sub
from typing import NamedTuple

import msgspec

from streamer.engine.counters import Refusal
from streamer.engine.sorting import taken
from streamer.errors import DeniedError, StreamerError
from streamer.job import TracesJob
from streamer.outputs.destination import TableData, Tables
from streamer.tables.encoders import RowEncoder, joined_rows
from streamer.tables.numbers import Numbers, are_within
from streamer.tables.table import Table
from streamer.tables.validating import columns_of
from streamer.tables.values import Field, Type
from streamer.traces.linked import LinkedSpans
from streamer.traces.spans import Details, Event, decode_details
from streamer.traces.times import instant, microseconds

log = logging.getLogger(__name__)

FIRST_TIME, LAST_TIME = (microseconds(moment.replace(tzinfo=UTC)) for moment in (datetime.min, datetime.max))
_OUTSIDE_CALENDAR = "a time is outside the years 1 to 9999 in UTC"


def _field(name: str, type: Type = "string", max_length: int | None = None) -> Field:
    return Field(name, type, required=name != "parent_id", max_length=max_length)


_TIMES = (_field("start_time", "datetime"), _field("end_time", "datetime"), _field("duration_us", "integer"))
_ID_LENGTH = 384  # two of them are the longest key that InnoDB takes
_OUTCOME = (
    Field("name"),
    Field("error", "boolean"),
)  # Tables of release 0.1.0 lack these and all after them.
TRACES = Table(
    "traces",
    (
        _field("id", max_length=_ID_LENGTH),
        _field("service"),
        *_TIMES,
        _field("span_count", "integer"),
        _field("depth", "integer"),
        _field("tree"),
        *_OUTCOME,
    ),
    keys=((0,),),
    has_primary_key=True,
    may_grow=True,
)
SPANS = Table(
    "spans",
    (
        *(_field(name, max_length=_ID_LENGTH) for name in ("trace_id", "span_id", "parent_id")),
        _field("service"),
        *_TIMES,
        Field("attributes"),  # only with --keep
        *_OUTCOME,
        Field("inferred", "boolean"),
        Field("detached", "boolean"),
        Field("events"),  # only where there is no table of them
    ),
    keys=((0, 1),),
    has_primary_key=True,
    may_grow=True,
)
EVENTS = Table(
    "events",
    (
        _field("trace_id", max_length=_ID_LENGTH),
        _field("position", "integer"),
        _field("span_id", max_length=_ID_LENGTH),
        _field("service"),
        _field("time", "datetime"),
        Field("level"),
        Field("message"),
        Field("attributes"),
    ),
    keys=((0, 1),),
    has_primary_key=True,
    may_shrink=True,
)
_NO_DETAILS = Details()
_FLAGS = "0", "1"
_Columns = dict[str, list[str] | Numbers]


class EncodedTable(NamedTuple):
    table: Table
    encoder: RowEncoder

    def data(self, columns: _Columns, bounds: list[int] | None = None) -> TableData:
        """With `bounds`, the rows between each two of them share a line."""
        data = self.encoder.encode(columns_of([columns[field.name] for field in self.table.fields]))
        return TableData(self.table.name, joined_rows(data, bounds) if bounds else data)


class TraceTables(NamedTuple):
    """A TraceEncoder."""

    traces: EncodedTable | None
    spans: EncodedTable
    events: EncodedTable | None
    ids: RowEncoder | None = None  # For a database, where each trace's rows of a table are on one line.
    updates: bool = False  # Then any earlier spans and events of each trace are deleted first.

    def encode(self, linked: LinkedSpans) -> tuple[list[TableData], list[Refusal]]:
        is_bare = not any(linked.details)
        details = [] if is_bare else [decode_details(own) if own else _NO_DETAILS for own in linked.details]
        events = {at: own.events for at, own in enumerate(details) if own.events}
        times = {event.time: microseconds(instant(event.time)) for own in events.values() for event in own}
        if refusals := [
            Refusal(tree, _OUTSIDE_CALENDAR) for tree in _outside_calendar(linked, events, times)
        ]:
            return self.encode(linked.without({refusal.unit for refusal in refusals}))[0], refusals
        if not linked.trace:
            return [], []
        spans, tables = _span_columns(linked, details), []
        if self.traces:
            tables.append(self.traces.data(_trace_columns(linked, spans)))
        if self.ids and self.updates:
            ids = self.ids.encode(columns_of([linked.trace]))
            tables += [
                TableData(own.table.name, ids, deletes=True) for own in (self.spans, self.events) if own
            ]
        if self.spans.table.fields[-1].name == "events":
            spans["events"] = [
                msgspec.json.encode(own.events).decode() if own.events else "" for own in details
            ] or linked.details
        tables.append(
            self.spans.data(
                {**spans, **_times(linked.began, linked.ended)}, linked.bounds if self.ids else None
            )
        )
        if self.events and events:
            columns, bounds = _event_columns(linked, events, times)
            tables.append(self.events.data(columns, bounds if self.ids else None))
        return tables, []


def _times(began: "array[int]", ended: "array[int]") -> _Columns:
    return {
        "start_time": Numbers(began, are_times=True),
        "end_time": Numbers(ended, are_times=True),
        "duration_us": Numbers(ended, began),
    }


def _span_columns(linked: LinkedSpans, details: list[Details]) -> dict[str, list[str]]:
    """Those that are text. `details` is empty if no call has any."""
    counts = map(sub, linked.bounds[1:], linked.bounds)
    columns = {
        "trace_id": list(chain.from_iterable(map(repeat, linked.trace, counts))),
        "span_id": linked.id,
        "parent_id": linked.caller,
        "service": linked.service,
        "name": [own.name for own in details] or linked.details,
        "attributes": [bytes(own.attributes).decode() for own in details] or linked.details,
    }
    unset = ["0"] * len(linked.id)
    for name in ("error", "inferred", "detached"):
        columns[name] = [_FLAGS[flag] for flag in map(attrgetter(name), details)] or unset
    return columns


def _trace_columns(linked: LinkedSpans, spans: Mapping[str, list[str]]) -> _Columns:
    """A trace has the service and the name of its first call, and lasts as long as its root."""
    bounds, errors = array("q", linked.bounds), spans["error"]
    firsts = array("I", linked.bounds[:-1])
    ended = taken(linked.ended, firsts)
    for tree, (start, stop) in enumerate(pairwise(bounds)) if linked.level.count(1) > len(firsts) else ():
        ended[tree] = max(linked.ended[at] for at in range(start, stop) if linked.level[at] == 1)
    return _times(taken(linked.began, firsts), ended) | {
        "id": linked.trace,
        **{name: list(map(spans[name].__getitem__, firsts)) for name in ("service", "name")},
        "span_count": Numbers(bounds[1:], bounds[:-1]),
        "depth": Numbers(array("q", linked.depth)),
        "tree": linked.tree,
        "error": [_FLAGS["1" in errors[a:b]] for a, b in pairwise(bounds)]
        if "1" in errors
        else errors[: len(firsts)],
    }


def _event_columns(
    linked: LinkedSpans, events: Mapping[int, list[Event]], times: Mapping[str, int]
) -> tuple[_Columns, list[int]]:
    """With the bounds of each trace's rows, which are numbered from 1 in the order of their times."""
    rows, moments, bounds = [], array("q"), [0]
    for tree, trace in enumerate(linked.trace):
        own = [(at, event) for at in linked.spans_of(tree) for event in events.get(at, ())]
        own.sort(key=lambda pair: times[pair[1].time])
        for position, (at, event) in enumerate(own, 1):
            attributes = bytes(event.attributes).decode()
            rows.append(
                (
                    trace,
                    str(position),
                    linked.id[at],
                    linked.service[at],
                    event.level,
                    event.message,
                    attributes,
                )
            )
            moments.append(times[event.time])
        bounds.append(len(rows))
    names = [field.name for field in EVENTS.fields if field.name != "time"]
    columns: _Columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return columns | {"time": Numbers(moments, are_times=True)}, bounds


async def open_trace_tables(job: TracesJob, tables: Tables, has_several: bool = True) -> TraceTables:
    """Without `has_several`, there is only the table of spans."""

    async def opened(table: Table, *left_out: str) -> EncodedTable:
        fields = tuple(field for field in table.fields if field.name not in left_out)
        table, encoder = await tables.open(
            table._replace(name=job.table_prefix + table.name, fields=fields), True
        )
        _require_exact_times(table)
        return EncodedTable(table, encoder)

    unused = ["attributes"] * (not job.keep)
    if not has_several:
        return TraceTables(None, await opened(SPANS, *unused), None)
    traces, spans = await opened(TRACES), await opened(SPANS, "events", *unused)
    stored = await tables.stored_names(job.table_prefix + EVENTS.name)
    is_foreign = stored and not {"trace_id", "position"} <= set(stored)
    try:
        return TraceTables(
            traces, spans, await opened(EVENTS._replace(name="trace_" * bool(is_foreign) + EVENTS.name))
        )
    except DeniedError as error:
        log.warning("%s; events are only in the trees", error)
        return TraceTables(traces, spans, None)


def _require_exact_times(table: Table) -> None:
    for field, column in zip(table.fields, table.columns, strict=False):
        is_exact = column.kind == "text" or (column.kind == "datetime" and (column.fraction or 0) >= 6)
        if column.coerces or (field.type not in ("integer", "boolean") and not is_exact):
            raise StreamerError(
                f'column "{column.name}" of table "{table.name}" is {column.sql}, which would change its values; '
                "use --table-prefix to get new tables"
            )


def _outside_calendar(
    linked: LinkedSpans, events: Mapping[int, list[Event]], times: Mapping[str, int]
) -> list[int]:
    def is_outside(own: Iterable[int]) -> bool:
        return not are_within(array("q", own), FIRST_TIME, LAST_TIME)

    def times_of(spans: range) -> list[int]:
        of_events = (times[event.time] for at in spans for event in events.get(at, ()))
        return [*(linked.began[at] for at in spans), *(linked.ended[at] for at in spans), *of_events]

    trees = (
        range(len(linked.trace)) if any(map(is_outside, (linked.began, linked.ended, times.values()))) else ()
    )
    return [tree for tree in trees if is_outside(times_of(linked.spans_of(tree)))]
