"""What a SQLite file says of its tables."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import groupby

from msgspec.structs import replace

from streamer.errors import StreamerError
from streamer.outputs.sql.catalog import Catalog, Query
from streamer.outputs.sql.relations import Reference
from streamer.outputs.sql.sqlite import types
from streamer.tables.schemas.columns import Column
from streamer.tables.schemas.table import StoredTable, Table

# Matches a CREATE TABLE that has the option STRICT, after its last parenthesis.
_is_strict = re.compile(r"(?is)\)[^)]*\bSTRICT\b[^)]*$").search


class SqliteCatalog(Catalog):
    row_order = row_number = "_rowid_"

    def __init__(self, query: Query, stream: Callable[[str], AsyncIterator[bytes]] | None = None) -> None:
        """`stream` runs a query, and yields its rows in the blocks of `scanning.py`."""
        super().__init__(query)
        self._stream = stream

    async def scan(self, name: str, columns: Sequence[Column]) -> AsyncIterator[bytes]:
        assert self._stream
        names = self.names([column.name for column in columns])
        return self._stream(f"SELECT {names} FROM {self.quote(name)}")

    def literal(self, text: str) -> str:
        if "\0" in text:
            return f"CAST(x'{text.encode().hex()}' AS TEXT)"
        return "'" + text.replace("'", "''") + "'"

    def as_text(self, sql: str) -> str:
        # SQLite's own cast rounds a double to 15 digits.
        return f"CASE typeof({sql}) WHEN 'real' THEN shortest_digits({sql}) ELSE CAST({sql} AS TEXT) END"

    def contains(self, sql: str, text: str, ignores_case: bool = False) -> str:
        if not ignores_case:
            return f"instr(({sql}), {self.literal(text)}) > 0"
        part = self.literal(text.lower())
        if text.isascii():
            return f"instr(lower({sql}), {part}) > 0"
        # SQLite's own `lower` knows only ASCII. `SqliteDestination.read` defines `lower_all` for Unicode.
        # It calls Python, so it is spared the texts that have no more bytes than characters.
        is_not_ascii = f"length({sql}) < length(CAST({sql} AS BLOB))"
        return f"({is_not_ascii} AND instr(lower_all({sql}), {part}) > 0)"

    async def tables(self) -> list[str]:
        rows = await self.query(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%' "
            "AND substr(name, 1, 7) != 'sqlite_'"
        )
        return [name for (name,) in rows]

    def design(self, table: Table, names: Sequence[str]) -> list[Column]:
        return types.design(table, names)

    def column_of(self, name: str, declared: str) -> Column:
        return types.column_of(name, declared)

    async def locate(self, name: str) -> str:
        return self.quote(name.encode().lower().decode())  # SQLite ignores case only for ASCII letters.

    async def describe(self, name: str) -> StoredTable | None:
        table = self.literal(name)
        definitions = await self.query(
            f"SELECT type, sql FROM sqlite_master WHERE name = {table} COLLATE NOCASE AND type != 'trigger'"
        )
        if not definitions:
            return None
        [(kind, sql)] = definitions
        if kind != "table" or sql.upper().startswith("CREATE VIRTUAL"):
            raise StreamerError(
                f'"{name}" in the database is not an ordinary table; choose another with --table'
            )
        rows = await self.query(
            f'SELECT name, type, "notnull", dflt_value, pk FROM pragma_table_info({table})'
        )
        key_columns = {key_position: column_name for column_name, *_, key_position in rows if key_position}
        primary_key = tuple(key_columns[key_position] for key_position in sorted(key_columns))
        indexes = await self.query(
            f'SELECT name, origin FROM pragma_index_list({table}) WHERE "unique" AND NOT partial'
        )
        # A primary key that has no index is the rowid, which SQLite fills in by itself.
        key_is_row_id = len(primary_key) == 1 and all(origin != "pk" for _, origin in indexes)
        is_strict = bool(_is_strict(sql))
        columns = []
        for column_name, declared, not_null, default, key_position in rows:
            is_row_id = bool(key_position) and key_is_row_id
            required = bool(not_null or key_position) and not is_row_id
            has_default = default is not None or is_row_id
            column = types.column_of(column_name, declared, is_strict)
            columns.append(replace(column, required=required, has_default=has_default))
        unique_keys = [await self._index_columns(index) for index, origin in indexes if origin != "pk"]
        return StoredTable(tuple(columns), primary_key, tuple(unique_keys))

    async def _index_columns(self, index: str) -> tuple[str, ...]:
        """Lists the columns of an index. An expression in it counts as a column with no name."""
        rows = await self.query(f"SELECT name FROM pragma_index_info({self.literal(index)})")
        return tuple(column or "" for (column,) in rows)

    async def references(self, everywhere: bool = False) -> list[Reference]:
        return await self._references(condition="1")  # It is always true.

    async def deferred_references(self) -> list[Reference]:
        """Lists the deferred foreign keys.

        No pragma says which keys are deferred. So it lists every foreign key of each table whose CREATE TABLE has
        the word "deferred".
        """
        return await self._references("m.sql LIKE '%deferred%'")

    async def _references(self, condition: str) -> list[Reference]:
        """Lists the foreign keys of the tables whose row `m` in sqlite_master meets this SQL condition."""
        # A foreign key that names no columns of its parent has a null `to`, and refers to the parent's primary key.
        rows = await self.query(
            """SELECT m.name, k."table", m.sql LIKE '%deferred%' AND k.on_delete = 'NO ACTION', k.id, k."from", """
            'coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1), \'\') '
            f"FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table' AND {condition} "
            "ORDER BY m.name, k.id, k.seq"
        )
        references = []
        for constraint, its_rows in groupby(rows, key=lambda row: row[:4]):
            child_table, parent_table, is_deferred, _ = constraint
            child = await self.locate(child_table)
            parent = await self.locate(parent_table)
            columns, parent_columns = zip(*(row[4:] for row in its_rows), strict=True)
            references.append(Reference(child, columns, parent, parent_columns, is_deferred=is_deferred))
        return references
