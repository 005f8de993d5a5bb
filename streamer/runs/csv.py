"""A CSV job."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from streamer.engine.context import Context
from streamer.engine.ordered import Consumer, run_ordered
from streamer.engine.protocols import RecordParser, Source
from streamer.engine.records import Lines, Reject
from streamer.engine.tally import Tally
from streamer.errors import UsageError, explained
from streamer.job import CsvJob
from streamer.kernel import kernel_in_use
from streamer.names import display_name
from streamer.outputs import database_kind
from streamer.runs.headers import about, parser_for, read_layout
from streamer.runs.plan import Plan, stem
from streamer.runs.run import Outcome, Outputs
from streamer.sinks.database import open_database
from streamer.sinks.json_tables import JsonTables
from streamer.sinks.tables import Step, TableSink
from streamer.tables.cells import RecordText
from streamer.tables.encodings import Encoding, split_rows
from streamer.tables.keys import KeySet, Lost
from streamer.tables.naming import listed
from streamer.tables.parser import CsvParser, Rows, Validator, refuse_all
from streamer.tables.schema import Resource, Schema, read_resources
from streamer.tables.table import Table, left_out, new_table, positions_in_file, text_schema


async def load_csv(context: Context, planned: Plan, outputs: Outputs) -> Outcome:
    job = context.job
    assert isinstance(job, CsvJob)
    resources = dict(zip(planned.sources, schemas_for(job, planned.sources), strict=True))
    tables = dict(zip(planned.sources, planned.tables, strict=True))
    sink = outputs.tables or JsonTables(planned.paths, outputs.records)
    if database_kind(job.output):
        sink = await outputs.cleanup.enter_async_context(open_database(job))
    loader = Loader(job, sink, context.tally)

    async def begin(source: Source, head: str) -> Consumer[Any]:
        return await loader.begin(source, head, tables[source], resources[source])

    await run_ordered(context, planned.sources, begin, job.skip_lines or 0)
    return sink, loader.stats


def _fastest(parser: CsvParser[Rows], validator: Validator) -> RecordParser[Rows]:
    if kernel_in_use() == "python":
        return parser
    from streamer.tables.compiled import CompiledCsvParser

    return CompiledCsvParser(parser, validator)


def schemas_for(job: CsvJob, sources: Sequence[Source]) -> list[Resource | None]:
    if job.schema is None:
        return [None] * len(sources)

    def load(path: str) -> bytes:
        with explained(f"read the schema {display_name(path)}"):
            return Path(path).read_bytes()

    folder = os.path.dirname(job.schema)
    try:
        resources = read_resources(load(job.schema), lambda path: load(os.path.join(folder, path)))
    except UsageError as error:
        raise UsageError(f"the schema {display_name(job.schema)} cannot be used: {error}") from None
    found = [_resource_for(source.name, job.table, resources) for source in sources]
    if sources and not any(found):
        names = [resource.names[0] for resource in resources]
        raise UsageError(
            f"no input has the name of a resource in {display_name(job.schema)}: {listed(names)}"
        )
    return found


def _resource_for(name: str, table: str | None, resources: Sequence[Resource]) -> Resource | None:
    for wanted in (stem(name), table or ""):
        for resource in resources:
            if not resource.names or wanted.casefold() in (
                stem(own).casefold() for own in resource.names if own
            ):
                return resource
    return None


@dataclass
class _Target:
    schema: Schema
    table: Table
    encoding: Encoding
    keys: KeySet
    written: int = 0
    padded: int = 0


class Loader:
    """Opens each table when its first source begins."""

    def __init__(self, job: CsvJob, sink: TableSink, tally: Tally) -> None:
        self._job = job
        self._sink = sink
        self._tally = tally
        self._targets: dict[str, _Target] = {}
        self._ignored: dict[str, list[str]] = {}

    async def begin(self, source: Source, head: str, name: str, resource: Resource | None) -> Consumer[Any]:
        job, target = self._job, self._targets.get(name)
        await self._sink.begin(name)
        schema = target.schema if target else resource and resource.schema
        expected = [field.name for field in schema.fields] if schema else await self._sink.stored_names(name)
        layout = read_layout(job, source, head, expected, resource and resource.delimiter)
        if not layout.names and not expected:
            return NoRows(parser_for(job, layout, refuse_all), layout.lines, self._sink, name)
        header = layout.names or list(expected)
        schema = schema or text_schema(header)
        with about(source):
            found = positions_in_file(schema, header, is_given=resource is not None)
            if not target:
                table, encoding = await self._sink.open(
                    new_table(name, schema, job.key), may_drop=not resource
                )
                target = self._targets[name] = _Target(schema, table, encoding, KeySet(len(table.keys)))
        table = target.table
        positions = [found[field.name] for field in table.fields]
        if ignored := left_out(header, positions):
            self._ignored[source.name] = ignored
        validator = Validator(table.rules(positions), table.keys, target.encoding)
        parser = _fastest(parser_for(job, layout._replace(names=header), validator.validate), validator)
        keeps_keys = job.table is not None and job.if_exists != "update"
        return RowConsumer(parser, layout.lines, target, self._sink, self._tally, keeps_keys)

    def stats(self) -> dict[str, Any]:
        return {
            "tables": {name: target.written for name, target in self._targets.items()},
            "kernel": kernel_in_use(),
            "padded": sum(target.padded for target in self._targets.values()),
            "ignored_columns": self._ignored or None,
        }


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
    target: _Target
    sink: TableSink
    tally: Tally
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
        await self.tally.reject(
            [_key_reject(target.table, text, result.starts[loser.row], loser) for loser in lost]
        )

    async def end(self) -> None:
        if not self.keeps_keys:
            self.target.keys = KeySet(len(self.target.table.keys))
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
            await self.tally.reject(
                [text.reject(result.starts[rows[unit]], "refused", why) for unit, why in refused]
            )

        if count := is_due.count(True):
            data = result.data
            if count < len(is_due):
                data = b"".join(compress(split_rows(data), is_due))
            self._count(count)
            await self.sink.write([Step(target.table.name, data)], refuse)
        return was_refused

    def _count(self, rows: int) -> None:
        self.target.written += rows
        self.tally.written += rows


def _key_reject(table: Table, text: RecordText, start: int, lost: Lost) -> Reject:
    if lost.is_identical:
        return text.reject(start, "duplicate", "the same row is", rival=lost.rival)
    names = [table.fields[at].name for at in table.keys[lost.key]]
    column = names[0] if len(names) == 1 else None
    return text.reject(start, "conflict", f"another row has this {' and '.join(names)}", column, lost.rival)
