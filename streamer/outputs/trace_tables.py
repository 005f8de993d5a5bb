"""Linked spans as rows of the `traces` and `spans` tables."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain, pairwise, repeat
from operator import sub
from typing import NamedTuple

from streamer.engine.counters import Refusal
from streamer.errors import StreamerError
from streamer.job import TracesJob
from streamer.outputs.destination import TableData, Tables
from streamer.tables.encoders import RowEncoder, TextColumns
from streamer.tables.table import Table
from streamer.tables.values import Field, Type
from streamer.traces.linked import LinkedSpans
from streamer.traces.times import microseconds, spelled_second

_FIRST, _LAST = (microseconds(moment.replace(tzinfo=UTC)) for moment in (datetime.min, datetime.max))
_OUTSIDE_CALENDAR = "a time is outside the years 1 to 9999 in UTC"


def _field(name: str, type: Type = "string", max_length: int | None = None) -> Field:
    return Field(name, type, required=name != "parent_id", max_length=max_length)


_TIMES = (_field("start_time", "datetime"), _field("end_time", "datetime"), _field("duration_us", "integer"))
_ID_LENGTH = 384  # two of them are the longest key that InnoDB takes
TRACES = Table(
    "traces",
    (
        _field("id", max_length=_ID_LENGTH),
        _field("service"),
        *_TIMES,
        _field("span_count", "integer"),
        _field("depth", "integer"),
        _field("tree"),
    ),
    keys=((0,),),
    has_primary_key=True,
)
SPANS = Table(
    "spans",
    (
        *(_field(name, max_length=_ID_LENGTH) for name in ("trace_id", "span_id", "parent_id")),
        _field("service"),
        *_TIMES,
    ),
    keys=((0, 1),),
    has_primary_key=True,
)
SPANS_WITH_ATTRIBUTES = SPANS._replace(fields=(*SPANS.fields, Field("attributes")))


class EncodedTable(NamedTuple):
    table: Table
    encoder: RowEncoder

    def data(self, columns: Sequence[list[str]]) -> TableData:
        return TableData(self.table.name, self.encoder.encode(TextColumns(columns)))


class TraceTables(NamedTuple):
    """A TraceEncoder."""

    traces: EncodedTable | None
    spans: EncodedTable
    has_units: bool = False  # Then the rows of a trace's spans are on one line, for a database.
    old_spans: RowEncoder | None = None  # for the ids of traces whose spans are deleted first

    def encode(self, linked: LinkedSpans) -> tuple[list[TableData], list[Refusal]]:
        refusals = [Refusal(tree, _OUTSIDE_CALENDAR) for tree in _outside_calendar(linked)]
        if not (linked := linked.without({refusal.unit for refusal in refusals})).trace:
            return [], refusals
        counts = list(map(sub, linked.bounds[1:], linked.bounds))
        durations = list(map(str, map(sub, linked.ended, linked.began)))
        shared = [linked.service, _in_utc(linked.began), _in_utc(linked.ended), durations]
        tables = []
        if self.traces:
            of_roots = [list(map(column.__getitem__, linked.bounds[:-1])) for column in shared]
            sizes = [list(map(str, counts)), list(map(str, linked.depth))]
            tables.append(self.traces.data([linked.trace, *of_roots, *sizes, linked.tree]))
        if self.old_spans:
            ids = self.old_spans.encode(TextColumns([linked.trace]))
            tables.append(TableData(self.spans.table.name, ids, deletes=True))
        trace_ids = list(chain.from_iterable(map(repeat, linked.trace, counts)))
        columns = [trace_ids, linked.id, linked.caller, *shared, linked.attributes]
        spans = self.spans.data(columns[: len(self.spans.table.fields)])
        if self.has_units:
            rows = spans.data.split(b"\n")
            units = [b"".join(rows[start:stop]) for start, stop in pairwise(linked.bounds)]
            spans = spans._replace(data=b"\n".join([*units, b""]))
        return [*tables, spans], refusals


async def open_trace_tables(job: TracesJob, tables: Tables, has_traces: bool = True) -> TraceTables:
    async def opened(table: Table) -> EncodedTable:
        table, encoder = await tables.open(table._replace(name=job.table_prefix + table.name))
        _require_exact_times(table)
        return EncodedTable(table, encoder)

    traces = await opened(TRACES) if has_traces else None
    return TraceTables(traces, await opened(SPANS_WITH_ATTRIBUTES if job.keep else SPANS))


def _require_exact_times(table: Table) -> None:
    for field, column in zip(table.fields, table.columns, strict=False):
        is_exact = column.kind == "text" or (column.kind == "datetime" and (column.fraction or 0) >= 6)
        if column.coerces or (field.type != "integer" and not is_exact):
            raise StreamerError(
                f'column "{column.name}" of table "{table.name}" is {column.sql}, which would change its values; '
                "use --table-prefix to get new tables"
            )


def _outside_calendar(linked: LinkedSpans) -> list[int]:
    def is_outside(start: int, stop: int) -> bool:
        times = linked.began[start:stop] + linked.ended[start:stop]
        return min(times, default=0) < _FIRST or max(times, default=0) > _LAST

    trees = enumerate(pairwise(linked.bounds)) if is_outside(0, len(linked.id)) else ()
    return [tree for tree, spans in trees if is_outside(*spans)]


def _in_utc(times: list[int]) -> list[str]:
    """From microseconds since 1970 to text as SQL spells it."""
    seconds = {
        second: spelled_second(second).replace("T", " ") for second in {time // 10**6 for time in times}
    }
    return [f"{seconds[time // 10**6]}.{time % 10**6:06d}" for time in times]
