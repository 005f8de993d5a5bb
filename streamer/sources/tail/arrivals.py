"""Files that are not followed yet: waiting until each is complete, and looking at it once."""

import logging
import time
from collections.abc import Iterable
from typing import NamedTuple

from streamer.job import Job
from streamer.names import display_name
from streamer.sources.tail.content import UNREADABLE, ContentOpener, FoundFile, Stamp

log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    stamp: Stamp
    since: float
    found_files: list[FoundFile] | None = None
    is_reported: bool = False


class Arrivals:
    def __init__(self, job: Job, opener: ContentOpener) -> None:
        self._opener = opener
        self._job = job
        self._waiting: dict[tuple[int, int], _Waiting] = {}

    @property
    def set_aside(self) -> int:
        return sum(waiting.is_reported for waiting in self._waiting.values())

    @property
    def has_unseen(self) -> bool:
        """Whether one of them could not be looked at yet."""
        return any(waiting.found_files is None for waiting in self._waiting.values())

    def unchanged_since(self, found: FoundFile) -> float:
        return self._waiting[found.stamp[:2]].since

    def look(self, files: Iterable[tuple[str, Stamp]], now: float) -> list[FoundFile]:
        """Forgets any file that is not among these."""
        by_inode = {stamp[:2]: (path, stamp) for path, stamp in files if stamp.size}
        self._waiting = {inode: waiting for inode, waiting in self._waiting.items() if inode in by_inode}
        return [found for path, stamp in by_inode.values() for found in self._look(path, stamp, now)]

    def _look(self, path: str, stamp: Stamp, now: float) -> list[FoundFile]:
        """Nothing, until the file is complete."""
        waiting, is_new = self._waiting.get(stamp[:2]), False
        if not waiting or waiting.stamp != stamp:
            waiting = self._waiting[stamp[:2]] = _Waiting(stamp, now)
            is_new = True
        if waiting.found_files is None or (
            not waiting.found_files and not waiting.is_reported and now - waiting.since >= self._job.settle
        ):
            try:
                waiting = waiting._replace(found_files=self._open(path, stamp, is_new))
            except FileNotFoundError:
                return []
            except UNREADABLE as error:
                is_settled = now - waiting.since >= self._job.settle or isinstance(error, PermissionError)
                if is_settled:
                    log.error("set aside %s, until it changes: %s", display_name(path), error)
                waiting = waiting._replace(found_files=[], is_reported=is_settled)
            self._waiting[stamp[:2]] = waiting
        return [found._replace(path=path) for found in waiting.found_files or () if found.size]

    def _open(self, path: str, stamp: Stamp, is_new: bool) -> list[FoundFile] | None:
        codec, archive = self._opener.packing_of(path)
        is_packed = bool(codec or archive)
        if is_packed and is_new and abs(time.time_ns() - stamp.modified) < 1e9:  # It may still be arriving.
            return None
        members = self._opener.members(path) if archive else [None]
        return [FoundFile.of(self._opener, path, member, is_packed, stamp) for member in members]
