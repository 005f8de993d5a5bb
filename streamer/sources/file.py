"""A regular file, as a source or a blob."""

import os
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from io import BufferedReader
from typing import BinaryIO, TypeVar

from aiofiles.threadpool.binary import AsyncBufferedReader

from streamer.errors import StreamerError, explained
from streamer.names import display_name
from streamer.sources.blobs import Range

T = TypeVar("T")

_SMALL_BYTES = 64 << 10  # are read sooner than a thread can be woken


class FileSource:
    """The file as far as it went when `status` was taken, however much it has grown since.

    Unless it `may_grow`, any change before it has been read to its end is an error.
    """

    def __init__(self, path: str, status: os.stat_result, may_grow: bool) -> None:
        self._may_grow = may_grow
        self.name = display_name(path)
        self.size = status.st_size
        self.position = 0
        self._path = path
        self._status = status

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        if 0 < self.size <= min(size, _SMALL_BYTES):
            with self._open_file() as file:
                block = file.read(self.size)
                self._require_whole(file.fileno(), len(block) == self.size)
            self.position += len(block)
            yield block
            return
        async with aclosing(self.stream(0, self.size, size)) as blocks:
            async for block in blocks:
                self.position += len(block)
                yield block

    def expect(self, ranges: Sequence[Range]) -> None:
        pass

    async def stream(self, start: int, stop: int, size: int) -> AsyncGenerator[bytes]:
        with self._open() as file:
            await file.seek(start)
            while start < stop:
                if not (block := await file.read(min(size, stop - start))):
                    break
                start += len(block)
                yield block
            self._require_whole(file.fileno(), start >= stop)

    def _require_whole(self, fd: int, has_all: bool) -> None:
        if not has_all:
            raise StreamerError(f"{self.name} was truncated while it was read; run the job again")
        now = os.fstat(fd)
        if not self._may_grow and (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns):
            raise StreamerError(
                f"{self.name} changed while it was read; run the job again when it is complete"
            )

    async def read_range(self, start: int, stop: int) -> bytes:
        with self._open() as file:
            await file.seek(start)
            return await file.read(stop - start)

    def inspect(self, function: Callable[[BinaryIO], T]) -> T:
        """Runs a quick, blocking function on the file."""
        with self._open_file() as file:
            return function(file)

    @contextmanager
    def _open(self) -> Iterator[AsyncBufferedReader]:
        # Opened and closed here, because a cancellation can leave `aiofiles.open` with the file open.
        with self._open_file() as file:
            yield AsyncBufferedReader(file, loop=None, executor=None)

    @contextmanager
    def _open_file(self) -> Iterator[BufferedReader]:
        with explained(f"read {self.name}"), open(self._path, "rb") as file:
            if not os.path.samestat(os.fstat(file.fileno()), self._status):
                raise StreamerError(f"{self.name} was replaced while the job ran; run the job again")
            yield file
