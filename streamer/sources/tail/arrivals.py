"""Files that no track stands for yet: waiting until each is complete, and looking at it once."""

import logging
import time
import zipfile
from collections.abc import Iterable
from typing import NamedTuple

from streamer.job import Job
from streamer.names import display_name
from streamer.sources.archives.zip import member_name
from streamer.sources.opening import is_wanted_member
from streamer.sources.tail.content import UNREADABLE, FoundFile, Stamp, is_packed

log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    stamp: Stamp
    since: float
    sights: list[FoundFile] | None = None
    is_reported: bool = False


class Arrivals:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._waiting: dict[tuple[int, int], _Waiting] = {}

    @property
    def set_aside(self) -> int:
        return sum(waiting.is_reported for waiting in self._waiting.values())

    @property
    def has_unseen(self) -> bool:
        """Whether one of them could not be looked at yet."""
        return any(waiting.sights is None for waiting in self._waiting.values())

    def unchanged_since(self, sight: FoundFile) -> float:
        return self._waiting[sight.stamp[:2]].since

    def look(self, files: Iterable[tuple[str, Stamp]], now: float) -> list[FoundFile]:
        """Forgets any file that is not among these."""
        by_inode = {stamp[:2]: (path, stamp) for path, stamp in files if stamp.size}
        self._waiting = {inode: waiting for inode, waiting in self._waiting.items() if inode in by_inode}
        return [sight for path, stamp in by_inode.values() for sight in self._look(path, stamp, now)]

    def _look(self, path: str, stamp: Stamp, now: float) -> list[FoundFile]:
        """Nothing, until the file is complete."""
        waiting = self._waiting.get(stamp[:2])
        if not waiting or waiting.stamp != stamp:
            waiting = self._waiting[stamp[:2]] = _Waiting(stamp, now)
            if is_packed(path) and abs(time.time_ns() - stamp.modified) < 1e9:  # It may still be arriving.
                return []
        if waiting.sights is None or (
            not waiting.sights and not waiting.is_reported and now - waiting.since >= self._job.settle
        ):
            try:
                waiting = waiting._replace(
                    sights=[FoundFile.of(path, member, stamp) for member in self._members(path)]
                )
            except FileNotFoundError:
                return []
            except UNREADABLE as error:
                is_settled = now - waiting.since >= self._job.settle or isinstance(error, PermissionError)
                if is_settled:
                    log.error("set aside %s, until it changes: %s", display_name(path), error)
                waiting = waiting._replace(sights=[], is_reported=is_settled)
            self._waiting[stamp[:2]] = waiting
        return [sight._replace(path=path) for sight in waiting.sights or () if sight.size]

    def _members(self, path: str) -> list[str | None]:
        if not path.lower().endswith(".zip"):
            return [None]
        with zipfile.ZipFile(path) as archive:
            names = [
                name for name in map(member_name, archive.infolist()) if is_wanted_member(self._job, name)
            ]
        if not names:
            raise ValueError("it has no members to read")
        return list(names)
