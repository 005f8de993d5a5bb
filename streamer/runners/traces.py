"""Settled trees into a sink that may refuse some: a database or an OTLP endpoint."""

from collections.abc import AsyncIterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from streamer.engine.accounting import Accounting
from streamer.engine.context import Context
from streamer.engine.pool import PoolCall
from streamer.errors import StreamerError
from streamer.job import TracesJob
from streamer.outputs.destination import TableData
from streamer.outputs.sql.database import Database
from streamer.outputs.trace_tables import SPANS, SPANS_WITH_ATTRIBUTES, TRACES, TreeRows, tree_rows
from streamer.runners.oneshot.traces import span_reader
from streamer.tables.columns import Column
from streamer.tables.encoders import RowEncoder
from streamer.tables.table import Table
from streamer.traces.rewriting import decode_sourced, trees_of
from streamer.traces.spans import Read

if TYPE_CHECKING:
    from streamer.outputs.otlp.endpoint import Endpoint

OUTSIDE_CALENDAR = "a time is outside the years 1 to 9999 in UTC"


class _Tables(Protocol):
    async def open(self, table: Table) -> tuple[Table, RowEncoder]: ...

    def encoding(self, columns: Sequence[Column]) -> RowEncoder: ...


class TraceTables(NamedTuple):
    """The `traces` and `spans` tables of one database."""

    traces: str
    spans: str
    encodings: tuple[RowEncoder, ...]
    updates: bool
    read: Read

    def encoding(self, trees: bytes) -> PoolCall[TreeRows]:
        return PoolCall(tree_rows, trees, self.encodings, self.read, size=len(trees))

    def steps(self, rows: TreeRows) -> list[TableData]:
        old_spans = [TableData(self.spans, rows.ids, deletes=True)] if self.updates else []
        return [TableData(self.traces, rows.traces), *old_spans, TableData(self.spans, rows.spans)]


async def open_trace_tables(database: _Tables, job: TracesJob) -> TraceTables:
    columns = SPANS_WITH_ATTRIBUTES if job.keep else SPANS
    traces, traces_encoding = await database.open(TRACES._replace(name=job.table_prefix + TRACES.name))
    spans, spans_encoding = await database.open(columns._replace(name=job.table_prefix + SPANS.name))
    _require_exact_times(traces)
    _require_exact_times(spans)
    encodings = database.encoding(spans.columns[:1]), traces_encoding, spans_encoding
    return TraceTables(traces.name, spans.name, encodings, job.if_exists == "update", span_reader(job))


def _require_exact_times(table: Table) -> None:
    for field, column in zip(table.fields, table.columns, strict=True):
        is_exact = column.kind == "text" or (column.kind == "datetime" and (column.fraction or 0) >= 6)
        if column.coerces or (field.type != "integer" and not is_exact):
            raise StreamerError(
                f'column "{column.name}" of table "{table.name}" is {column.sql}, which would change its values; '
                "use --table-prefix to get new tables"
            )


async def refuse_trees(
    accounting: Accounting, trees: bytes, indexes: Sequence[int], refused: list[tuple[int, str]]
) -> None:
    lines = trees.splitlines() if refused else []
    for unit, why in refused:
        tree = decode_sourced(lines[indexes[unit]])
        accounting.take_back(len(tree.lines), tree.depth)
        await accounting.reject(tree.rejects(why))


async def load_trees(
    context: Context, trees: AsyncIterable[bytes], database: Database, tables: TraceTables
) -> None:
    async for batch, rows in context.pool.map((batch, tables.encoding(batch)) async for batch in trees):
        await store_trees(context, batch, rows, database, tables)


async def store_trees(
    context: Context, batch: bytes, rows: TreeRows, database: Database, tables: TraceTables
) -> None:
    await refuse_trees(
        context.accounting, batch, rows.unfit, [(unit, OUTSIDE_CALENDAR) for unit in range(len(rows.unfit))]
    )
    if rows.kept:
        if context.progress.wants_records:
            context.progress.saw_trees(trees_of(map(decode_sourced, batch.splitlines())))
        await database.write(tables.steps(rows), partial(refuse_trees, context.accounting, batch, rows.kept))


async def post_trees(accounting: Accounting, batch: bytes, endpoint: "Endpoint") -> None:
    sourced = list(map(decode_sourced, batch.splitlines()))
    refused, dropped = await endpoint.post([each.tree.encode() for each in sourced])
    await refuse_trees(accounting, batch, range(len(sourced)), refused)
    for first, spans, why in dropped:
        spans = min(spans, accounting.written)
        accounting.written -= spans
        accounting.rejected["refused"] += spans - 1
        await accounting.reject(sourced[first].rejects(why)[:1])
