"""A CSV job."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from streamer.engine.accounting import Accounting
from streamer.engine.context import Context
from streamer.engine.ordered import Begin, Consumer, run_ordered
from streamer.engine.protocols import RecordParser, Source
from streamer.engine.records import Lines
from streamer.errors import UsageError
from streamer.job import CsvJob
from streamer.kernel import kernel_in_use
from streamer.names import display_name
from streamer.outputs.destination import TableData, TableSink
from streamer.outputs.files import JsonTables
from streamer.outputs.paths import database_kind
from streamer.outputs.sql.database import open_database
from streamer.runners.binding import Binder, OpenTable, key_reject, load_resources, resource_for
from streamer.runners.headers import parser_for, read_layout
from streamer.runners.plan import Plan
from streamer.runners.publishing import Outcome, Outputs
from streamer.tables.cells import RecordText
from streamer.tables.encoders import split_rows
from streamer.tables.keys import KeySet, new_claims
from streamer.tables.naming import listed
from streamer.tables.parser import Rows, refuse_all
from streamer.tables.table import Table


async def load_csv(
    context: Context,
    planned: Plan,
    outputs: Outputs,
    consumer: "Callable[..., RowConsumer] | None" = None,
    read: Callable[[Context, Sequence[Source], Begin[Any], int], Awaitable[None]] = run_ordered,
) -> Outcome:
    job = context.job
    assert isinstance(job, CsvJob)
    known = load_resources(job)
    resources = {source: resource_for(source.name, job.table, known) for source in planned.sources}
    if job.schema and resources and not any(resources.values()):
        names = listed([resource.names[0] for resource in known])
        raise UsageError(f"no input has the name of a resource in {display_name(job.schema)}: {names}")
    tables = dict(zip(planned.sources, planned.tables, strict=True))
    sink = outputs.tables or JsonTables(planned.paths, outputs.records)
    if not outputs.tables and database_kind(job.output):
        sink = await outputs.cleanup.enter_async_context(open_database(job))
    binder = Binder(job, sink.open, new_keys)

    async def begin(source: Source, head: str) -> Consumer[Any]:
        name, resource = tables[source], resources[source]
        await sink.begin(name)
        expected = binder.expected(name, resource) or await sink.stored_names(name)
        layout = read_layout(job, source.name, head, expected, resource and resource.delimiter)
        if not layout.names and not expected:
            return NoRows(parser_for(job, layout, refuse_all), layout.lines, sink, name)
        target, parser = await binder.bind(
            source.name, layout._replace(names=layout.names or list(expected)), name, resource
        )
        keeps_keys = job.table is not None and job.if_exists != "update"
        return (consumer or RowConsumer)(parser, layout.lines, target, sink, context.accounting, keeps_keys)

    def stats() -> dict[str, Any]:
        return {
            "tables": {name: target.written for name, target in binder.targets.items()},
            "kernel": kernel_in_use(),
            "padded": sum(target.padded for target in binder.targets.values()),
            "ignored_columns": binder.ignored or None,
        }

    await read(context, planned.sources, begin, job.skip_lines or 0)
    return sink, stats


def new_keys(table: Table) -> KeySet:
    return KeySet([new_claims() for _ in table.keys])


@dataclass
class NoRows:
    """Takes a source that has no header and no schema."""

    parser: RecordParser[None]
    header_lines: int
    sink: TableSink
    table: str

    async def take(self, lines: Lines, result: None) -> None:
        pass

    async def end(self) -> None:
        await self.sink.end(self.table)


@dataclass
class RowConsumer:
    """Decides which of one source's valid rows win their keys, and writes those."""

    parser: RecordParser[Rows]
    header_lines: int
    target: OpenTable
    sink: TableSink
    accounting: Accounting
    keeps_keys: bool = False  # for the next source of the same table

    async def take(self, lines: Lines, result: Rows) -> None:
        target = self.target
        target.padded += result.padded
        text = RecordText(lines, result.stops)
        is_due = bytearray([True]) * len(result.starts)
        lost = target.keys.claim(result.claims) if result.claims else []
        while True:
            for loser in lost:
                is_due[loser.row] = False
            if not await self._write(result, text, is_due) or not lost:
                break
            # A row that the database refuses gives up its keys, so a row that lost to it gets another turn.
            is_due = bytearray(len(is_due))
            for loser in lost:
                is_due[loser.row] = True
            lost = target.keys.claim(result.claims, [loser.row for loser in lost])
        await self.accounting.reject(
            [key_reject(target.table, text, result.starts[loser.row], loser) for loser in lost]
        )

    async def end(self) -> None:
        if not self.keeps_keys:
            self.target.keys = new_keys(self.target.table)
        await self.sink.end(self.target.table.name)

    async def _write(self, result: Rows, text: RecordText, is_due: bytearray) -> bool:
        """Says whether a row has been refused."""
        target, keys, was_refused = self.target, self.target.keys, False

        async def refuse(refused: list[tuple[int, str]]) -> None:
            nonlocal was_refused
            was_refused = True
            self._count(-len(refused))
            rows = list(compress(range(len(is_due)), is_due))
            for unit, _ in refused:
                keys.release(result.claims, rows[unit])
            await self.accounting.reject(
                [text.reject(result.starts[rows[unit]], "refused", why) for unit, why in refused]
            )

        if count := is_due.count(True):
            data = result.data
            if count < len(is_due):
                data = b"".join(compress(split_rows(data), is_due))
            self._count(count)
            target.show(self.accounting.progress, data)
            await self.sink.write([TableData(target.table.name, data)], refuse)
        return was_refused

    def _count(self, rows: int) -> None:
        self.target.written += rows
        self.accounting.written += rows
