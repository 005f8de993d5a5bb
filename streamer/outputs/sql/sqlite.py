"""Tables in a SQLite file, all in one transaction."""

import os
import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from streamer.engine.counters import Refusal
from streamer.errors import DeferredError, OutputError, StreamerError
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.destination import Refuse, TableData
from streamer.outputs.own_files import OwnFile
from streamer.outputs.sql.database import (
    RECEIPT_COLUMNS,
    RECEIPTS,
    Database,
    SqlDestination,
    TableLoad,
    column_clauses,
    key_clauses,
    require_previous,
)
from streamer.tables.columns import INT64, Column
from streamer.tables.encoders import JsonArrays
from streamer.tables.table import Stored, Table
from streamer.tables.values import MAX_DIGITS

T = TypeVar("T")

_BUSY_SECONDS = 10
_TYPES = {"string": "TEXT", "number": "REAL", "year": "INTEGER"}  # The others go by their own names.
# What a function in a check, an index or a trigger says of a value that it cannot take.
_is_about_a_value = re.compile(
    "malformed JSON|integer overflow|JSON cannot hold|non-deterministic use"
).search
_decode_rows = msgspec.json.Decoder(list[tuple[Any, ...]]).decode


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column_of(name: str, declared: str) -> Column:
    """SQLite enforces no sizes, so we do. The order of the tests is that of its affinity rules."""
    sql = declared.upper()
    sizes = [int(size) for size in re.findall(r"\d+", sql.partition("(")[2])]
    column = Column(name, declared)
    if "INT" in sql or sql.startswith("BOOL"):
        return replace(column, kind="integer", range=INT64, is_flag=sql.startswith(("BOOL", "TINYINT(1)")))
    if re.search("CHAR|CLOB|TEXT", sql):
        return replace(column, max_chars=sizes[0] if sizes else None)
    if "BLOB" in sql or not sql:
        return column
    if re.search("REAL|FLOA|DOUB", sql):
        return replace(column, kind="number", float_bits=64)
    if re.match("DEC|NUM|MONEY", sql):
        total, scale = [*sizes, 0][:2] if sizes else (0, 0)
        digits = (total - scale, scale) if sizes else None
        return replace(column, kind="number", digits=digits, float_bits=64, keeps_integers=True)
    if re.match("DATETIME|TIMESTAMP", sql):
        return replace(column, kind="datetime", fraction=MAX_DIGITS)  # as SQLite itself spells it
    if sql in ("DATE", "TIME"):
        return replace(column, kind=sql.lower())
    return replace(column, coerces=True)


class Sqlite(Database):
    def __init__(self, destination: SqlDestination, connection: sqlite3.Connection) -> None:
        super().__init__(destination)
        self._connection = connection
        self._checked: set[str] = set()  # the tables that have triggers of ours
        self._triggers: list[str] = []

    async def commit(self) -> None:
        for trigger in self._triggers:
            await self._query(f"DROP TRIGGER temp.{trigger}")
        try:
            await self._query("COMMIT")
        except OutputError as error:
            if isinstance(error.__cause__, sqlite3.IntegrityError):
                raise DeferredError(*error.args) from error.__cause__
            raise

    async def check_at_once(self, table: str) -> None:
        """SQLite cannot make a deferred foreign key immediate, so a trigger stands in for each."""
        if table in self._checked:
            return
        self._checked.add(table)
        keys: dict[tuple[int, str], list[tuple[str, str | None]]] = {}
        listing = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        for id, parent, own, theirs in await self._query(listing, table):
            keys.setdefault((id, parent), []).append((own, theirs))
        for (_, parent), pairs in keys.items():
            primary = await self._query("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", parent)
            names = [
                (f"new.{quote(own)}", quote(theirs or primary[at][0]))
                for at, (own, theirs) in enumerate(pairs)
            ]
            is_set = " AND ".join(f"{own} IS NOT NULL" for own, _ in names)
            is_parent = " AND ".join(f"{theirs} = {own}" for own, theirs in names)
            for event in ("INSERT", "UPDATE"):
                self._triggers.append(trigger := f"streamer_check_{len(self._triggers)}")
                await self._query(
                    f"CREATE TEMP TRIGGER {trigger} AFTER {event} ON main.{quote(table)} "
                    f"WHEN {is_set} AND NOT EXISTS (SELECT 1 FROM {quote(parent)} WHERE {is_parent}) "
                    "BEGIN SELECT RAISE(ABORT, 'FOREIGN KEY constraint failed'); END"
                )

    async def connect(self) -> None:
        await self._query("PRAGMA foreign_keys = ON")
        await self._query("PRAGMA cache_size = -65536")
        await self._query("BEGIN" if self._job.dry_run else "BEGIN IMMEDIATE")

    async def make_receipts(self) -> None:
        await self._query(f"CREATE TABLE IF NOT EXISTS {RECEIPTS} ({RECEIPT_COLUMNS})")

    async def _claim_batch(self, owner: str, number: int) -> str | None:
        await self.make_receipts()
        rows = await self._query(f"SELECT batch, refused FROM {RECEIPTS} WHERE job = ?", owner)
        stored, refused = rows[0] if rows else (0, "")
        if stored >= number:
            return str(refused)
        require_previous(stored, number)
        await self._query(f"INSERT OR REPLACE INTO {RECEIPTS} VALUES (?, ?, '')", owner, number)
        return None

    async def _keep_receipt(self, owner: str, refused: str) -> None:
        await self._query(f"UPDATE {RECEIPTS} SET refused = ? WHERE job = ?", refused, owner)

    def _design(self, table: Table, names: Sequence[str]) -> list[Column]:
        types = [_TYPES.get(field.type, field.type.upper()) for field in table.fields]
        return list(map(column_of, names, types))

    async def _describe(self, name: str) -> Stored | None:
        found = await self._query("SELECT type, sql FROM sqlite_master WHERE name = ? COLLATE NOCASE", name)
        if not found:
            return None
        if found[0][0] != "table" or found[0][1].upper().startswith("CREATE VIRTUAL"):
            raise StreamerError(
                f'"{name}" in the database is not an ordinary table; choose another with --table'
            )
        rows = await self._query(
            'SELECT name, type, "notnull", dflt_value, pk FROM pragma_table_info(?)', name
        )
        primary_key = tuple(row[0] for row in sorted(rows, key=lambda row: row[4]) if row[4])
        indexes = await self._query(
            'SELECT name, origin FROM pragma_index_list(?) WHERE "unique" AND NOT partial', name
        )
        numbers_rows = len(primary_key) == 1 and all(origin != "pk" for _, origin in indexes)
        columns = []
        for column, declared, not_null, default, in_key in rows:
            is_row_id = bool(in_key) and numbers_rows
            required, has_default = (
                bool(not_null or in_key) and not is_row_id,
                default is not None or is_row_id,
            )
            columns.append(replace(column_of(column, declared), required=required, has_default=has_default))
        unique_keys = [
            tuple(column for (column,) in await self._query("SELECT name FROM pragma_index_info(?)", index))
            for index, origin in indexes
            if origin != "pk"
        ]
        return Stored(tuple(columns), primary_key, tuple(unique_keys))

    async def _cascades_to(self, name: str) -> list[str]:
        rows = await self._query(
            "SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table' "
            'AND k."table" = ? COLLATE NOCASE AND m.name != ? COLLATE NOCASE '
            "AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')",
            name,
            name,
        )
        return [other for (other,) in rows if await self._count(other, most=1)]

    async def _count(self, name: str, most: int = 1 << 62) -> int:
        return int(
            (await self._query(f"SELECT count(*) FROM (SELECT 1 FROM {quote(name)} LIMIT {most})"))[0][0]
        )

    async def _clear(self, name: str) -> int:
        rows = await self._count(name)
        await self._query(f"DELETE FROM {quote(name)}")
        return rows

    async def _create(self, load: TableLoad) -> None:
        clauses = column_clauses(load.table, quote) + key_clauses(load.table, quote)
        try:
            await self._query(f"CREATE TABLE {quote(load.table.name)} ({', '.join(clauses)})")
        except OutputError as error:
            if not _is_about_the_statement(error.__cause__):
                raise
            raise StreamerError(f'SQLite cannot make table "{load.table.name}": {error.__cause__}') from None

    async def _add_columns(self, name: str, columns: Sequence[Column]) -> None:
        for column in columns:
            await self._query(f"ALTER TABLE {quote(name)} ADD COLUMN {quote(column.name)} {column.sql}")

    async def stored_trees(self, table: str, ids: Sequence[str]) -> list[str]:
        sql = f"SELECT tree FROM {quote(table)} WHERE id IN (SELECT value FROM json_each(?))"
        return [tree for (tree,) in await self._query(sql, msgspec.json.encode(ids).decode())]

    async def _store(self, tables: Sequence[TableData], refuse: Refuse) -> None:
        if refused := await self._in_thread(lambda: self._store_all(tables)):
            await refuse(refused)

    def _store_all(self, tables: Sequence[TableData]) -> list[Refusal]:
        statements = list(map(self._statement, tables))
        if not self._attempt(tables, statements, [table_data.data for table_data in tables]):
            return []
        units = enumerate(zip(*(table_data.data.splitlines() for table_data in tables), strict=True))
        return [
            Refusal(index, why) for index, unit in units if (why := self._attempt(tables, statements, unit))
        ]

    def _attempt(
        self, tables: Sequence[TableData], statements: Sequence[str], data: Sequence[bytes]
    ) -> str | None:
        """Stores all the rows or none, and then says why."""
        connection, why = self._connection, None
        connection.execute("SAVEPOINT attempt")
        try:
            for table_data, statement, lines in zip(tables, statements, data, strict=True):
                rows = _decode_rows(b"[" + lines.rstrip(b",\n") + b"]")
                if connection.executemany(statement, rows).rowcount < len(rows) and not table_data.deletes:
                    why = "a trigger ignored it, or its key differs from a stored one only by collation"
        except (sqlite3.IntegrityError, sqlite3.DataError, sqlite3.OperationalError) as error:
            is_operational = isinstance(error, sqlite3.OperationalError)
            if not connection.in_transaction or (is_operational and not _is_about_a_value(str(error))):
                raise
            why = str(error)
        if why:
            connection.execute("ROLLBACK TO attempt")
        connection.execute("RELEASE attempt")
        return why

    def _statement(self, table_data: TableData) -> str:
        load = self._loads[table_data.table]
        table, names = quote(table_data.table), [quote(column.name) for column in load.table.columns]
        if table_data.deletes:
            return f"DELETE FROM {table} WHERE {names[0]} = ?"
        # OR ABORT overrules a table's own ON CONFLICT clauses, which drop rows silently.
        sql = f"INSERT OR ABORT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        if not load.updates:
            return sql
        key = list(map(quote, load.key_columns))
        changes = ", ".join(f"{name} = excluded.{name}" for name in names)
        same_key = " AND ".join(f"{name} = excluded.{name} COLLATE BINARY" for name in key)
        return f"{sql} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes} WHERE {same_key}"

    async def _query(self, sql: str, *values: object) -> list[Any]:
        return await self._in_thread(lambda: self._connection.execute(sql, values).fetchall())

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await to_thread.run_sync(work)
        except sqlite3.Error as error:
            raise _failure(self._job, error) from error


def _is_about_the_statement(error: BaseException | None) -> bool:
    return isinstance(error, sqlite3.Error) and error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_TOOBIG")


def _failure(job: Job, error: sqlite3.Error) -> StreamerError:
    return OutputError(f"cannot write {display_name(job.output)}: {error}")


class SqliteDestination(SqlDestination):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._refuse_cluster()
        self.path = job.output
        self._kept: dict[int, sqlite3.Connection] | None = None  # by its file's inode

    def keep_open(self, cleanup: ExitStack) -> None:
        """Each new connection reads the definitions of all tables."""
        self._kept = {}
        cleanup.callback(self._close_kept)

    def _close_kept(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()

    def _encoder(self, bare: tuple[bool, ...]) -> JsonArrays:
        return JsonArrays(bare)

    def own_files(self, tables: Sequence[str]) -> list[OwnFile]:
        def starts_like(start: bytes) -> bool:
            return start.startswith(b"SQLite format 3\0")

        return [
            OwnFile("--output", self.job.output, "SQLite", starts_like, is_shared=True, guards_itself=True)
        ]

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[Sqlite]:
        """Leaving without a commit rolls back, and removes a file that was made for nothing."""
        job = self.job
        is_new = not os.path.exists(job.output)
        path = ":memory:" if is_new and job.dry_run else os.path.abspath(job.output)
        connection = self._kept.pop(os.stat(path).st_ino, None) if self._kept and not is_new else None
        self._close_kept()
        try:
            connection = connection or sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise _failure(job, error) from error
        was_empty = has_lock = False
        try:
            database = Sqlite(self, connection)
            await database.connect()
            has_lock, was_empty = True, not job.dry_run and not os.path.getsize(path)
            yield database
            # So that readers and our writes never wait for each other. A first load is quicker without it.
            if was_empty and not connection.in_transaction:
                with suppress(sqlite3.Error):
                    connection.execute("PRAGMA journal_mode = WAL")
            if self._kept is not None and os.path.exists(path) and os.path.getsize(path):
                connection.rollback()
                self._kept[os.stat(path).st_ino] = connection
        finally:
            if not self._kept:
                connection.close()
            with suppress(OSError):
                if is_new and has_lock and not os.path.getsize(path):
                    os.unlink(os.path.realpath(path))
