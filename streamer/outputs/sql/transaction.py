"""Running statements on a server all or nothing, and again after a deadlock."""

import logging
import random
from collections.abc import Sequence
from typing import Any

import anyio

from streamer.engine.scratch import Scratch
from streamer.outputs.sql.narrowing import IGNORED, Fault
from streamer.outputs.sql.session import WARNED, ServerError, Session

log = logging.getLogger(__name__)

_ATTEMPTS = 8
_SAVEPOINT, _RELEASE, _UNDO = "SAVEPOINT unit", "RELEASE SAVEPOINT unit", "ROLLBACK TO unit"


async def _wait_to_retry(error: ServerError, attempt: int) -> None:
    if not error.is_deadlock or attempt == _ATTEMPTS:
        raise error
    log.info("trying again after a deadlock")
    await anyio.sleep(random.uniform(0, 0.02 * 2**attempt))


async def _execute_within(
    session: Session,
    statements: Sequence[bytes],
    marks: tuple[str, str, Sequence[str]],
    rows: Sequence[int] = (),
) -> int:
    begin, end, undo = marks
    if len(statements) == 1 and session.undoes_one_statement and not rows and end not in undo:
        return await session.execute(statements[0])
    await session.execute(begin)
    try:
        changed = [await session.execute(statement) for statement in statements]
        if any(count < wanted for count, wanted in zip(changed, rows, strict=False)):
            error = ServerError(session.server, IGNORED, "ignored")
            error.fault = Fault(IGNORED)
            raise error
    except ServerError as failure:
        for statement in () if failure.may_pass else undo:
            await session.execute(statement)
        raise
    await session.execute(end)
    return sum(changed)


async def execute_alone(session: Session, statements: Sequence[bytes], rows: Sequence[int] = ()) -> int:
    """As a transaction of their own."""
    attempt = 0
    while True:
        try:
            return await _execute_within(
                session, statements, ("BEGIN", session.commit, [session.rollback]), rows
            )
        except ServerError as error:
            await _wait_to_retry(error, attempt := attempt + 1)


class Transaction:
    """One long transaction. A deadlock undoes all of it, so its statements are kept on disk to run again."""

    def __init__(self, session: Session, journal: Scratch) -> None:
        self.may_retry = True  # That is wrong if it rests on something read, which another run could change.
        self.may_suspend = True
        self.is_open = False
        self._session, self._journal = session, journal
        self._done: list[tuple[int, int]] = []

    async def rows(self, sql: str) -> list[tuple[Any, ...]]:
        await self._begin()
        return await self._session.rows(sql)

    async def execute(self, statements: Sequence[bytes], rows: Sequence[int] = ()) -> int:
        """An error undoes only these statements. It is one if they change fewer than these `rows`."""
        undo = [_UNDO] if self._session.undoes_one_statement else [f"{_UNDO}; {_RELEASE}"]
        changed = await self._retried(statements, (_SAVEPOINT, _RELEASE, undo), rows)
        if self.may_retry or self.may_suspend:
            self._done += [(await self._journal.append([sql]), len(sql)) for sql in statements]
        return changed

    async def rehearse(self, statements: Sequence[bytes]) -> int:
        """Runs them, and takes back all that they have done."""
        return await self._retried(statements, (_SAVEPOINT, _UNDO, [_UNDO]))

    async def suspend(self) -> None:
        """Lets go of its locks. The next statement takes it up from the start."""
        self.is_open = False
        await self._session.execute(self._session.rollback)

    async def commit(self) -> None:
        if self._done:
            await self._begin()
        if self.is_open:
            await self._session.execute(self._session.commit)

    async def _retried(
        self, statements: Sequence[bytes], marks: tuple[str, str, Sequence[str]], rows: Sequence[int] = ()
    ) -> int:
        attempt = 0
        while True:
            try:
                await self._begin()
                return await _execute_within(self._session, statements, marks, rows)
            except ServerError as error:
                if not (error.is_deadlock and self.may_retry):
                    raise
                await self.suspend()
                await _wait_to_retry(error, attempt := attempt + 1)

    async def _begin(self) -> None:
        if self.is_open:
            return
        for statement in self._session.begin:
            await self._session.execute(statement)
        for extent in self._done:
            try:
                if await self._session.execute((await self._journal.read([extent]))[0]) == WARNED:
                    raise ServerError(
                        self._session.server, "rows that it had taken were refused after a deadlock"
                    )
            except ServerError as error:
                error.fault = None  # Rows that are counted as written can no longer be.
                raise
        self.is_open = True
