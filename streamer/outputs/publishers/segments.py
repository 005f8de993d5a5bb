"""Output files that are only ever appended to, and folders of segments."""

import fcntl
import gzip
import logging
import os
import re
import struct
from contextlib import ExitStack, suppress
from typing import BinaryIO

import msgspec
from xxhash import xxh3_64_intdigest

from streamer.errors import OutputError, StreamerError, explained
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.paths import is_stream, try_lock
from streamer.outputs.publishers.atomic import sync_folder
from streamer.runners.daemon.batch import Append
from streamer.runners.daemon.state import State

log = logging.getLogger(__name__)

_SEGMENT = re.compile(r"(\d{9,})\.jsonl")
_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock
_PART = re.compile(r"\.(\d{9,})\.part")


def appending(path: str, data: bytes) -> Append:
    """Call it when every earlier append to the file is done."""
    offset = 0 if is_stream(path) or not os.path.exists(path) else os.path.getsize(path)
    data = gzip.compress(data, 1, mtime=0) if path.lower().endswith(".gz") else data
    return Append(os.fsencode(path if path == "-" else os.path.abspath(path)), offset, data)


def apply(append: Append) -> None:
    """Writes what the file still lacks of it, so it may run again after a crash."""
    path = os.fsdecode(append.path)
    with explained(f"write {display_name(path)}"), open(path, "a+b", buffering=0) as file:
        is_new = not file.tell()
        present = os.pread(file.fileno(), len(append.data), append.offset)
        if file.tell() < append.offset or not append.data.startswith(present):
            log.warning(
                "%s was changed by another program, so its last batch is written again", display_name(path)
            )
            append.offset, present = file.tell(), b""
        rest = memoryview(append.data)[len(present) :]
        while rest:
            rest = rest[file.write(rest) :]
        os.fsync(file.fileno())
        if is_new:
            sync_folder(os.path.dirname(path))


def claim_file(path: str, cleanup: ExitStack) -> BinaryIO:
    """Holds a lock on the file, which tells other runs not to replace it."""
    with explained(f"write {display_name(path)}"):
        file = cleanup.enter_context(open(path, "ab"))  # noqa: SIM115
    if not try_lock(file):
        raise StreamerError(f"another daemon is writing {display_name(path)}")
    return file


def refuse_records(job: Job, name: str) -> None:
    """For an output that has records which this state did not write."""
    if job.if_exists not in ("append", "replace"):
        raise OutputError(
            f"{display_name(name)} already has records, and the state is new; name the old state with --state, "
            "or choose --if-exists append or replace"
        )


def _numbered_files(path: str) -> dict[str, int]:
    """A folder's segments, finished or not, with their numbers."""
    found = (_SEGMENT.fullmatch(name) or _PART.fullmatch(name) for name in os.listdir(path))
    return {name[0]: int(name[1]) for name in found if name}


class _Open(msgspec.Struct):
    """A folder's unfinished segment. It is part of the state's format."""

    number: int
    size: int = 0
    since: float = 0


class Segments:
    """A segment grows under a hidden name, and is renamed once the state says that it is finished."""

    def __init__(self, job: Job, state: State, cleanup: ExitStack) -> None:
        self._job = job
        self._state = state
        self._open = state.get("segments", dict[str, _Open], {})
        self._finished = set(self._open)  # folders that may have segments to rename
        with explained(f"write to {display_name(job.output)}"):
            os.makedirs(job.output, exist_ok=True)
            self._locks = os.open(job.output, os.O_RDONLY)
        cleanup.callback(os.close, self._locks)
        for folder in self._open:
            self._claim(folder)
            self._skip_others(folder)

    def begin(self, folder: str) -> None:
        """`folder` is below the output's."""
        path = self._path(folder)
        self._claim(folder)
        with explained(f"write to {display_name(path)}"):
            os.makedirs(path, exist_ok=True)
            if folder in self._open:
                return
            names = _numbered_files(path)
            if names or any(name.endswith(".jsonl") and ".rejects." not in name for name in os.listdir(path)):
                refuse_records(self._job, path)
            for name in names if self._job.if_exists == "replace" else ():
                os.unlink(os.path.join(path, name))
        self._open[folder] = _Open(max(names.values(), default=0) + 1)
        self._finished.add(folder)
        self._state.set("segments", self._open)

    def appends(self, folder: str, data: bytes, now: float) -> list[Append]:
        appends, at = [], 0
        while at < len(data):
            segment = self._open[folder]
            stop = data.find(b"\n", at + max(0, self._job.segment_size - segment.size - 1)) + 1 or len(data)
            path = os.path.abspath(os.path.join(self._path(folder), f".{segment.number:09d}.part"))
            appends.append(Append(os.fsencode(path), segment.size, data[at:stop]))
            segment.since = segment.since if segment.size else now
            segment.size, at = segment.size + stop - at, stop
            if segment.size >= self._job.segment_size:
                self._finish(folder)
        self._state.set("segments", self._open)
        return appends

    def finish_old(self, now: float) -> None:
        for folder, segment in self._open.items():
            if segment.size and now - segment.since >= self._job.segment_age:
                self._finish(folder)
                self._state.set("segments", self._open)

    @property
    def has_finished(self) -> bool:
        return bool(self._finished)

    def publish(self) -> None:
        """Call it when no batch is pending, since a replay would make a renamed segment again."""
        for folder in list(self._finished):
            path = self._path(folder)
            with explained(f"write to {display_name(path)}"), suppress(FileNotFoundError):
                for part in filter(None, map(_PART.fullmatch, sorted(os.listdir(path)))):
                    if int(part[1]) < self._open[folder].number:
                        if os.path.lexists(target := os.path.join(path, f"{part[1]}.jsonl")):
                            raise OutputError(f"another job has written {display_name(target)}; move it away")
                        os.rename(os.path.join(path, part[0]), target)
                sync_folder(path)
            self._finished.remove(folder)

    def _claim(self, folder: str) -> None:
        """A lock on one byte of the output stands for each folder, so any number take one descriptor.

        A directory takes only shared locks, so we take one and then ask whether another job has too.
        """

        def lock(kind: int) -> bytes:
            return _FLOCK.pack(kind, os.SEEK_SET, xxh3_64_intdigest(os.fsencode(folder)) >> 2, 1, 0)

        name = display_name(self._path(folder))
        with explained(f"lock {name}"):
            fcntl.fcntl(self._locks, fcntl.F_OFD_SETLK, lock(fcntl.F_RDLCK))
            rival = fcntl.fcntl(self._locks, fcntl.F_OFD_GETLK, lock(fcntl.F_WRLCK))
        if _FLOCK.unpack(rival)[0] != fcntl.F_UNLCK:
            raise OutputError(f"another daemon is writing segments in {name}; give each job its own folder")

    def _skip_others(self, folder: str) -> None:
        """Goes on after any segments that another job has added while this one was stopped."""
        path, own = self._path(folder), self._open[folder].number
        with explained(f"write to {display_name(path)}"), suppress(FileNotFoundError):
            others = _numbered_files(path)
            others.pop(f".{own:09d}.part", None)
            if (last := max(others.values(), default=0)) >= own:
                self._open[folder] = _Open(last + 1)
                self._state.set("segments", self._open)

    def _finish(self, folder: str) -> None:
        self._open[folder] = _Open(self._open[folder].number + 1)
        self._finished.add(folder)

    def _path(self, folder: str) -> str:
        return os.path.join(self._job.output, folder)
