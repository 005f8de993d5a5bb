"""How a job is doing, and waiting for trouble to pass."""

import errno
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from streamer.engine.stats import Progress
from streamer.errors import StreamerError, first_failure

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 10.0


@dataclass
class Status:
    """Counts are since this process started."""

    name: str
    progress: Progress = field(default_factory=Progress)
    read: int = 0
    written: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    traces: int = 0
    open_traces: int = 0
    bytes_behind: int = 0
    bytes_lost: int = 0
    files_set_aside: int = 0
    checkpoint_at: float = field(default_factory=time.monotonic)  # when all was last known to be saved
    rejects_file: str | None = None
    problem: str | None = None
    stop: anyio.Event = field(default_factory=anyio.Event)  # set it to end the job between two rounds

    @property
    def checkpoint_age(self) -> float:
        return time.monotonic() - self.checkpoint_at

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], is_worth: Callable[[StreamerError], bool] = bool
    ) -> T:
        """Tries until it succeeds. That holds the readers back, and shows in `problem`."""
        pause = FIRST_PAUSE
        while True:
            try:
                with first_failure():
                    result = await attempt()
            except StreamerError as error:
                if not is_worth(error):
                    raise
                if self.problem != str(error):
                    log.warning("%s: %s; waiting to try again", self.name, error)
                self.problem = str(error)
                with anyio.move_on_after(pause):
                    await self.stop.wait()
                    raise StoppedError from None
                pause = min(2 * pause, LONGEST_PAUSE)
                continue
            if self.problem:
                log.info("%s: working again", self.name)
            self.problem = None
            return result


class StoppedError(Exception):
    """The job was told to stop while it waited. The next start takes up what it was doing."""


def may_pass(error: StreamerError) -> bool:
    """Whether a database is down or busy or a disk is full, and not something that waiting cannot mend."""
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        return cause.sqlite_errorname.startswith(
            ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
        )
    return error.may_pass or (isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT))
