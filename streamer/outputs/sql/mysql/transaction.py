"""Running statements all or nothing, and again after a deadlock."""

import logging
import random
from collections.abc import Sequence
from typing import Any

import anyio

from streamer.engine.scratch import Scratch
from streamer.outputs.sql.mysql.connection import Connection, ServerError

log = logging.getLogger(__name__)

_DEADLOCK = 1213
_ATTEMPTS = 8


async def _wait_to_retry(error: ServerError, attempt: int) -> None:
    if error.code != _DEADLOCK or attempt == _ATTEMPTS:
        raise error
    log.info("trying again after a deadlock")
    await anyio.sleep(random.uniform(0, 0.02 * 2**attempt))


async def _execute_within(
    connection: Connection, statements: Sequence[bytes], begin: str, end: str, undo: str
) -> int:
    if len(statements) == 1:  # One statement is atomic by itself.
        return await connection.execute(statements[0])
    await connection.execute(begin)
    try:
        changed = sum([await connection.execute(statement) for statement in statements])
    except ServerError as error:
        if error.is_about_a_row:
            await connection.execute(undo)
        raise
    await connection.execute(end)
    return changed


async def execute_alone(connection: Connection, statements: Sequence[bytes]) -> int:
    """As a transaction of their own."""
    attempt = 0
    while True:
        try:
            return await _execute_within(
                connection,
                statements,
                "BEGIN",
                "COMMIT AND NO CHAIN NO RELEASE",
                "ROLLBACK AND NO CHAIN NO RELEASE",
            )
        except ServerError as error:
            await _wait_to_retry(error, attempt := attempt + 1)


class Transaction:
    """One long transaction. A deadlock undoes all of it, so its statements are kept on disk to run again."""

    def __init__(self, connection: Connection, journal: Scratch) -> None:
        self._connection = connection
        self._journal = journal
        self._done: list[tuple[int, int]] = []
        self._is_open = False

    async def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return await self._connection.rows(sql)

    async def execute(self, statements: Sequence[bytes]) -> int:
        """An error about a row undoes only these statements."""
        attempt = 0
        while True:
            try:
                if not self._is_open:
                    await self._begin()
                marks = "SAVEPOINT unit", "RELEASE SAVEPOINT unit", "ROLLBACK TO unit"
                changed = await _execute_within(self._connection, statements, *marks)
            except ServerError as error:
                await _wait_to_retry(error, attempt := attempt + 1)
                self._is_open = False
                continue
            self._done += [(await self._journal.append([sql]), len(sql)) for sql in statements]
            return changed

    async def commit(self) -> None:
        if self._is_open:
            await self._connection.execute("COMMIT AND NO CHAIN NO RELEASE")

    async def _begin(self) -> None:
        await self._connection.execute("BEGIN")
        for extent in self._done:
            try:
                await self._connection.execute((await self._journal.read([extent]))[0])
            except ServerError as error:
                error.is_about_a_row = False  # Rows that are counted as written can no longer be.
                raise
        self._is_open = True
