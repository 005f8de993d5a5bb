"""A postgresql:// URL as a destination. Its driver is imported only to write, so a cluster's workers need none."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec

import anyio

from streamer.engine.scratch import Scratch
from streamer.errors import UsageError
from streamer.outputs.destination import Writer
from streamer.outputs.sql.destination import SqlDestination
from streamer.tables.encoders import CopyRows


class PostgresDestination(SqlDestination):
    def encoder(self, bare: tuple[bool, ...]) -> CopyRows:
        return CopyRows(bare)

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[Writer]:
        """Leaving without a commit rolls back."""
        if not find_spec("psycopg"):
            raise UsageError(
                "PostgreSQL needs psycopg; install streamer with its postgres extra: pip install '.[postgres]'"
            )
        from streamer.outputs.sql.postgres.connection import Connection
        from streamer.outputs.sql.postgres.writer import Postgres

        connection = Connection(self.job.output)
        with Scratch.temporary(self.job.temp_dir) as journal:
            try:
                await connection.open()
                async with anyio.create_task_group() as tasks:
                    yield Postgres(self, tables, connection, journal, tasks)
            finally:
                connection.close()
