"""From a CSV file's header to its schema, its table and a parser."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from streamer.engine.protocols import RecordParser
from streamer.engine.records import Reject
from streamer.engine.stats import Progress
from streamer.errors import UsageError, explained
from streamer.job import CsvJob
from streamer.names import display_name, is_url
from streamer.runners.headers import about, parser_for
from streamer.runners.plan import stem
from streamer.tables.cells import RecordText
from streamer.tables.encoders import RowEncoder
from streamer.tables.header import Layout
from streamer.tables.keys import KeySet, Lost
from streamer.tables.parser import Rows, ValidatingParser, Validator
from streamer.tables.schema import Resource, Schema, read_resources
from streamer.tables.table import Table, left_out, new_table, positions_in_file, text_schema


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


def resource_for(name: str, table: str | None, resources: Sequence[Resource]) -> Resource | None:
    for wanted in (stem(name), table or ""):
        for resource in resources:
            if not resource.names or wanted.casefold() in (
                stem(own).casefold() for own in resource.names if own
            ):
                return resource
    return None


@dataclass
class OpenTable:
    schema: Schema
    table: Table
    encoding: RowEncoder
    keys: KeySet
    written: int = 0
    padded: int = 0

    def show(self, progress: Progress, data: bytes) -> None:
        progress.saw_rows(self.table.name, [field.name for field in self.table.fields], self.encoding, data)


class Binder:
    """Opens each table when its first source is bound."""

    def __init__(
        self,
        job: CsvJob,
        open_table: Callable[[Table, bool], Awaitable[tuple[Table, RowEncoder]]],
        new_keys: Callable[[Table], KeySet],
    ) -> None:
        self.targets: dict[str, OpenTable] = {}
        self.ignored: dict[str, list[str]] = {}  # the columns left out of each source
        self._job = job
        self._open_table = open_table
        self._new_keys = new_keys

    def expected(self, name: str, resource: Resource | None) -> list[str]:
        """The names that a schema, or the table's first source, has."""
        schema = self._schema(name, resource)
        return [field.name for field in schema.fields] if schema else []

    async def bind(
        self, source: str, layout: Layout, name: str, resource: Resource | None
    ) -> tuple[OpenTable, RecordParser[Rows]]:
        schema = self._schema(name, resource) or text_schema(layout.names)
        with about(source):
            found = positions_in_file(schema, layout.names, is_given=resource is not None)
            if name not in self.targets:
                table, encoding = await self._open_table(
                    new_table(name, schema, self._job.key), resource is None
                )
                self.targets[name] = OpenTable(schema, table, encoding, self._new_keys(table))
        target = self.targets[name]
        positions = [found[field.name] for field in target.table.fields]
        if ignored := left_out(layout.names, positions):
            self.ignored[source] = ignored
        validator = Validator(target.table.rules(positions), target.table.keys, target.encoding)
        return target, ValidatingParser(parser_for(self._job, layout, validator.validate), validator)

    def _schema(self, name: str, resource: Resource | None) -> Schema | None:
        return self.targets[name].schema if name in self.targets else resource and resource.schema


def key_reject(table: Table, text: RecordText, start: int, lost: Lost) -> Reject:
    if lost.is_identical:
        return text.reject(start, "duplicate", "the same row is", rival=lost.rival)
    names = [table.fields[at].name for at in table.keys[lost.key]]
    column = names[0] if len(names) == 1 else None
    return text.reject(start, "conflict", f"another row has this {' and '.join(names)}", column, lost.rival)
