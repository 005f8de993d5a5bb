"""A SQLite file as a destination."""

import os
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from streamer.job import Job
from streamer.outputs.delivery import Resumable
from streamer.outputs.destination import refuse_cluster
from streamer.outputs.guards import Guards
from streamer.outputs.own_files import OwnFile
from streamer.outputs.sql.database import BUSY_SECONDS
from streamer.outputs.sql.destination import SqlDestination
from streamer.outputs.sql.sqlite.catalog import SqliteCatalog
from streamer.outputs.sql.sqlite.connection import Connection, connect
from streamer.outputs.sql.sqlite.writer import Sqlite, explained
from streamer.tables.encoding.encoders import JsonArrays


class _SqliteGuards(Guards):
    def __init__(self, path: str) -> None:
        self._path = path

    def own_files(self, tables: Sequence[str]) -> list[OwnFile]:
        def starts_like(start: bytes) -> bool:
            return start.startswith(b"SQLite format 3\0")

        return [OwnFile("--output", self._path, "SQLite", starts_like, is_shared=True, guards_itself=True)]


class SqliteDestination(SqlDestination):
    title = "SQLite"
    holds_infinity = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        refuse_cluster(job)
        self.path = job.output
        # The idle connection, if any, under the inode of its file. It is None unless a daemon has called `resumable`.
        self._kept: dict[int, Connection] | None = None

    def resumable(self, cleanup: ExitStack) -> Resumable:
        """Also keeps the connection between transactions, since each new one reads the definitions of all tables."""
        self._kept = {}
        cleanup.callback(self._close_kept)
        return super().resumable(cleanup)

    def _close_kept(self) -> None:
        while self._kept:
            _, connection = self._kept.popitem()
            connection.close()

    def _reuse_or_connect(self, path: str, is_new: bool) -> Connection:
        """Takes the kept connection if the path still names its file. Otherwise it closes that, and opens another."""
        kept = None
        if self._kept and not is_new:
            kept = self._kept.pop(os.stat(path).st_ino, None)
        self._close_kept()
        with explained(self.job.output):
            return kept or connect(path, BUSY_SECONDS)

    def encoder(self, bare: tuple[bool, ...]) -> JsonArrays:
        return JsonArrays(bare)

    @property
    def guards(self) -> Guards:
        return _SqliteGuards(self.job.output)

    @asynccontextmanager
    async def read(self) -> AsyncIterator[SqliteCatalog]:
        """Opens a session that can change nothing, and sees the tables as they are at one moment. It blocks.

        The file is opened for writing where possible, since only such a connection removes the -wal and -shm files
        when it closes. In a read-only folder with no -wal file, it is opened as immutable.
        """

        async def query(sql: str) -> list[tuple[Any, ...]]:
            with explained(path, "read"):
                return connection.execute(sql).fetchall()

        async def stream(sql: str) -> AsyncIterator[bytes]:
            with explained(path, "read"):
                for block in connection.scan(sql):
                    yield block

        path = self.job.output
        may_write_folder = os.access(os.path.dirname(path) or ".", os.W_OK)
        mode = "mode=rw" if may_write_folder or os.path.exists(f"{path}-wal") else "immutable=1"
        uri = f"{Path(path).absolute().as_uri()}?{mode}"
        with explained(path, "read"):
            connection = connect(uri, BUSY_SECONDS, is_uri=True)
        with closing(connection):
            connection.text_factory = partial(str, errors="replace")
            # This function of one argument lowers all of Unicode, whereas SQLite's `lower` knows only ASCII.
            connection.create_function("lower_all", 1, lambda text: text and text.lower())
            connection.create_function("shortest_digits", 1, repr)
            await query("PRAGMA query_only = ON")
            await query("BEGIN")
            yield SqliteCatalog(query, stream)

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[Sqlite]:
        """Begins a transaction. Leaving without a commit rolls back, and removes a file that was made for nothing."""
        job = self.job
        is_new = not os.path.exists(job.output)
        path = ":memory:" if is_new and job.dry_run else os.path.abspath(job.output)
        connection = self._reuse_or_connect(path, is_new)
        was_empty = has_lock = False
        try:
            async with anyio.create_task_group() as tasks:
                database = Sqlite(self, tables, connection, tasks)
                await database.connect()
                was_empty = not job.dry_run and not os.path.getsize(path)
                # Without the write lock, an empty file could be one that another run is filling.
                has_lock = True
                with closing(database):
                    yield database
            # With WAL, readers and our writes never wait for each other. But a first load is quicker without WAL,
            # so a new file is switched to it only now.
            if was_empty and not connection.in_transaction:
                with suppress(sqlite3.Error):
                    connection.execute("PRAGMA journal_mode = WAL")
            if self._kept is not None and os.path.exists(path) and os.path.getsize(path):
                connection.rollback()  # in case the caller did not commit
                self._kept[os.stat(path).st_ino] = connection
        finally:
            if not self._kept:
                connection.close()
            with suppress(OSError):
                if is_new and has_lock and not os.path.getsize(path):
                    os.unlink(os.path.realpath(path))
