"""Which files a job's inputs name just now, and which rotated files lie beside those."""

import glob
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from streamer.job import Job
from streamer.names import has_wildcards
from streamer.sources.discovery import WrittenFiles, is_glob, search_now, would_be_input
from streamer.sources.tail.rotation import earlier_names
from streamer.sources.tail.stamps import inode_of

_LONGEST_SEARCH_GAP = 30  # seconds
_CLOCK_GRAIN_NS = 50_000_000  # an upper bound on the resolution of a folder's modification time
_UNTRUSTED_TIME = -1  # It equals no folder's time, and so brings on another search.


class Watcher:
    """Lists a job's input files. A search is slow, so it is repeated only now and then, or if a folder changes."""

    def __init__(self, job: Job, own_files: WrittenFiles) -> None:
        self._job = job
        self._own_files = own_files
        # Each folder's mtime in ns at the last search, or None if it could not be had.
        self._folder_times: dict[str, int | None] = {}
        self._is_input_by_path: dict[str, bool] = {}
        self._searched_at = 0.0

    def files(self, is_forced: bool) -> dict[str, bool]:
        """Returns each file's path, with True for an input and False for a rotated file that only lies beside one.

        With `is_forced`, it searches even if nothing seems to have changed.
        """
        is_old = time.monotonic() - self._searched_at > _LONGEST_SEARCH_GAP
        if is_forced or is_old or self._has_any_folder_changed():
            self._searched_at = time.monotonic()
            self._folder_times = self._read_folder_times()
            self._is_input_by_path = dict.fromkeys(search_now(self._job, self._own_files), True)
            rotated_paths = list(self._rotated_paths())
            self._is_input_by_path |= dict.fromkeys(rotated_paths, False)
        return self._is_input_by_path

    def covers(self, path: str) -> bool:
        """Says whether a file at this path would be an input, or a rotated one."""
        folder, name = os.path.split(path)
        return self._would_any_be_input(folder, {name} | earlier_names(name))

    def _would_any_be_input(self, folder: str, names: set[str]) -> bool:
        return any(would_be_input(self._job, self._own_files, os.path.join(folder, name)) for name in names)

    def _has_any_folder_changed(self) -> bool:
        return any(_modified_at(folder) != modified for folder, modified in self._folder_times.items())

    def _read_folder_times(self) -> dict[str, int | None]:
        recent = time.time_ns() - _CLOCK_GRAIN_NS
        times = {}
        for given in self._job.input:
            for folder in _folders_of(given):
                modified = _modified_at(folder)
                # A folder that has only just changed may change again within the same tick of its clock.
                times[folder] = _UNTRUSTED_TIME if modified and modified > recent else modified
        return times

    def _rotated_paths(self) -> Iterator[str]:
        """Yields the files that are no inputs, but would be under the names that they had before rotation."""
        for folder in self._folder_times:
            for name in names_in(folder):
                path = os.path.join(folder, name)
                if path in self._is_input_by_path or name.startswith("."):
                    continue
                with suppress(OSError):
                    if (
                        self._would_any_be_input(folder, earlier_names(name))
                        and os.path.isfile(path)
                        and not self._own_files.holds(path, os.path.realpath(path), os.stat(path))
                    ):
                        yield path


def names_in(folder: str) -> list[str]:
    """Lists a folder, or gives nothing if it cannot be read. "" is the working folder."""
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def _modified_at(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


def _folders_of(given: str) -> Iterator[str]:
    """Yields the folders in which a new file could match an input, which is a path or a glob."""
    is_pattern = is_glob(given)
    while True:
        paths = glob.glob(given, recursive=True) if is_pattern else [given]
        for path in paths:
            if os.path.isdir(path):
                yield from _folders_below(path)
        parent = os.path.dirname(given.rstrip("/")) or "."
        has_wildcard_in_parent = is_pattern and has_wildcards(parent)
        if not has_wildcard_in_parent:
            yield parent
            return
        given = parent


def _folders_below(top: str) -> Iterator[str]:
    """Yields `top` and each folder under it once, following links."""
    seen = set()
    for folder, subfolders, _ in os.walk(top, followlinks=True):
        inode = inode_of(folder)
        if inode in seen:
            subfolders.clear()
        else:
            seen.add(inode)
            yield folder
