"""From a CSV file's header to its schema, its table and a parser."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from streamer.engine.progress import Progress
from streamer.engine.protocols import RecordParser
from streamer.engine.records import Reject
from streamer.errors import UsageError, explained
from streamer.job import CsvJob
from streamer.names import display_name, is_url
from streamer.outputs.destination import Tables
from streamer.runners.headers import about, parser_for, read_layout
from streamer.sources.discovery import stem
from streamer.tables.cells import RecordText
from streamer.tables.encoders import RowEncoder
from streamer.tables.header import Layout
from streamer.tables.keys import KeySet, Lost
from streamer.tables.parser import Rows, Validator
from streamer.tables.schema import Resource, Schema, read_resources
from streamer.tables.settlement import Turn, key_reject, take_turn
from streamer.tables.table import Table, left_out, new_table, positions_in_file, text_schema
from streamer.tables.validating import ValidatingParser


def load_resources(job: CsvJob) -> list[Resource]:
    def load(path: str) -> bytes:
        if is_url(path):
            raise UsageError("it must be a local file; download it first")
        with explained(f"read the schema {display_name(path)}"):
            return Path(path).read_bytes()

    if job.schema is None:
        return []
    folder = os.path.dirname(job.schema)
    try:
        return read_resources(load(job.schema), lambda path: load(os.path.join(folder, path)))
    except UsageError as error:
        raise UsageError(f"the schema {display_name(job.schema)} cannot be used: {error}") from None


@dataclass
class BoundTable:
    schema: Schema
    table: Table
    encoder: RowEncoder
    keys: KeySet

    def take_turn(self, rows: Rows, among: Sequence[Lost] | None = None) -> Turn:
        return take_turn(self.keys, rows.claims, rows.data, len(rows.starts), self.encoder.select, among)

    def key_rejects(self, rows: Rows, text: RecordText, lost: Sequence[Lost]) -> list[Reject]:
        columns = self.table.key_columns
        return [key_reject(columns, loser, *text.record(rows.starts[loser.row])) for loser in lost]

    def show(self, progress: Progress, data: bytes) -> None:
        progress.saw_rows(self.table.name, [field.name for field in self.table.fields], self.encoder, data)


class Binder:
    """Call `layout` and then `bind` for each source. A table is opened when its first source is bound.

    `source` is a name for messages. `file` is the name that a resource of the schema may have.
    """

    def __init__(self, job: CsvJob, tables: Tables, new_keys: Callable[[Table], KeySet]) -> None:
        self.bound: dict[str, BoundTable] = {}
        self.ignored: dict[str, list[str]] = {}  # the columns left out of each source
        self.resources = load_resources(job)
        self._job = job
        self._tables = tables
        self._new_keys = new_keys

    def resource(self, file: str) -> Resource | None:
        for wanted in (stem(file), self._job.table or ""):
            for resource in self.resources:
                names = (stem(own).casefold() for own in resource.names if own)
                if not resource.names or wanted.casefold() in names:
                    return resource
        return None

    async def expected(self, file: str, table: str) -> list[str]:
        """The names that a schema, the table's first source, or the destination has."""
        if schema := self._schema(file, table):
            return [field.name for field in schema.fields]
        return list(await self._tables.stored_names(table))

    async def layout(self, source: str, file: str, table: str, head: str) -> Layout:
        """It has no names if the source is empty."""
        resource = self.resource(file)
        return read_layout(
            self._job, source, head, await self.expected(file, table), resource and resource.delimiter
        )

    async def bind(
        self, source: str, file: str, table: str, layout: Layout
    ) -> tuple[BoundTable, RecordParser[Rows]]:
        schema, is_given = self._schema(file, table) or text_schema(layout.names), bool(self.resource(file))
        with about(source):
            found = positions_in_file(schema, layout.names, is_given)
            if table not in self.bound:
                opened, encoder = await self._tables.open(
                    new_table(table, schema, self._job.key), not is_given
                )
                self.bound[table] = BoundTable(schema, opened, encoder, self._new_keys(opened))
        bound = self.bound[table]
        positions = [found[field.name] for field in bound.table.fields]
        if ignored := left_out(layout.names, positions):
            self.ignored[source] = ignored
        validator = Validator(bound.table.rules(positions), bound.table.keys, bound.encoder)
        return bound, ValidatingParser(parser_for(self._job, layout, validator.validate), validator)

    def _schema(self, file: str, table: str) -> Schema | None:
        if table in self.bound:
            return self.bound[table].schema
        return resource.schema if (resource := self.resource(file)) else None
