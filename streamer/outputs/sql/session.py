"""A session with a database server, which never waits for ever."""

from abc import ABC, abstractmethod
from typing import Any

import anyio

from streamer.errors import DeniedError, OutputError, first_failure
from streamer.outputs.sql.narrowing import Fault

WARNED = (
    -2
)  # in place of the rows that a statement has changed, if it may have changed or skipped some silently


class ServerError(OutputError):
    """An error from a server or the connection to it."""

    is_deadlock = False
    fault: Fault | None = None  # if it is about some row

    def __init__(self, server: str, text: str, code: int | str = 0) -> None:
        """`code` is the server's own for it."""
        super().__init__(f"cannot write to {server}: {text}")
        self.text, self.code = text, code
        self.may_pass = self.is_lost = not code


class ServerDeniedError(ServerError, DeniedError):
    pass


class Session(ABC):
    """It commits each statement, unless a transaction has been begun."""

    begin: tuple[str, ...]
    commit, rollback = "COMMIT", "ROLLBACK"
    undoes_one_statement: bool  # when it fails, and not the whole transaction

    def __init__(self, server: str, timeout: float, timeout_option: str) -> None:
        self.server, self._timeout, self._timeout_option = server, timeout, timeout_option

    async def execute(self, sql: str | bytes) -> int:
        """Returns the number of rows changed."""
        return (await self._watched(sql))[0]

    async def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return (await self._watched(sql))[1]

    async def _watched(self, sql: str | bytes) -> tuple[int, list[tuple[Any, ...]]]:
        with first_failure():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch)
                result = await self._run(sql)
                tasks.cancel_scope.cancel()
        return result

    async def _watch(self) -> None:
        """A statement may take as long as it likes, while the server confirms that it is at work on it."""
        is_working = True
        while is_working:
            await anyio.sleep(self._timeout)
            is_working = False
            with anyio.move_on_after(2 * self._timeout):
                is_working = await self._is_working()
        await anyio.sleep(min(1, self._timeout))  # The answer may be on its way.
        raise self._silence()

    def _silence(self) -> ServerError:
        text = (
            f"the server has not answered for {self._timeout:g} s (the URL's {self._timeout_option} option)"
        )
        return ServerError(self.server, text)

    @abstractmethod
    async def _run(self, sql: str | bytes) -> tuple[int, list[tuple[Any, ...]]]:
        """The number of rows changed, and the rows found. Raises ServerError."""

    @abstractmethod
    async def _is_working(self) -> bool:
        """Asks over a second connection."""
