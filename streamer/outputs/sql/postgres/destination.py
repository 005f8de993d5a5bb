"""A postgresql:// URL as a destination. Its driver is imported only to connect, so a cluster's workers need none."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

import anyio

from streamer.engine.scratch import Scratch
from streamer.errors import needing_extra
from streamer.outputs.sql.destination import SqlDestination
from streamer.outputs.sql.postgres.catalog import PostgresCatalog
from streamer.outputs.sql.receipts import ReceiptWriter
from streamer.tables.encoding.encoders import CopyRows

if TYPE_CHECKING:
    from streamer.outputs.sql.postgres.connection import PostgresConnection


class PostgresDestination(SqlDestination):
    title = "PostgreSQL"
    holds_infinity = has_schemas = True

    def encoder(self, bare: tuple[bool, ...]) -> CopyRows:
        return CopyRows(bare)

    @asynccontextmanager
    async def read(self) -> AsyncIterator[PostgresCatalog]:
        async with self._connected() as connection:
            await connection.execute(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL DateStyle = 'ISO'; "
                "SET LOCAL extra_float_digits = 3; SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            yield PostgresCatalog(connection.rows, connection.default_zone, self.job)

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[ReceiptWriter]:
        """Begins a transaction. Leaving without a commit rolls back."""
        # The journal is a file of the transaction's statements, which are run again after a deadlock.
        with Scratch.temporary(self.job.temp_dir) as journal:
            async with self._connected() as connection, anyio.create_task_group() as tasks:
                from streamer.outputs.sql.postgres.writer import Postgres

                with closing(Postgres(self, tables, connection, journal, tasks)) as database:
                    yield database

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator["PostgresConnection"]:
        with needing_extra("postgres", "PostgreSQL"):
            from streamer.outputs.sql.postgres.connection import PostgresConnection

        with closing(PostgresConnection(self.job.output)) as connection:
            await connection.open()
            yield connection
