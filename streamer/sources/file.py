"""A regular file."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedReader

from streamer.errors import StreamerError, explained
from streamer.names import display_name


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
        async with self._open() as file:
            while self.position < self.size:
                if not (block := await file.read(min(size, self.size - self.position))):
                    raise StreamerError(f"{self.name} was truncated while it was read; run the job again")
                self.position += len(block)
                yield block
            now = os.fstat(file.fileno())
            if not self._may_grow and (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns):
                raise StreamerError(
                    f"{self.name} changed while it was read; run the job again when it is complete"
                )

    async def read_at(self, offset: int, size: int) -> bytes:
        async with self._open() as file:
            await file.seek(offset)
            return await file.read(size)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[AsyncBufferedReader]:
        with explained(f"read {self.name}"):
            async with aiofiles.open(self._path, "rb") as file:
                if not os.path.samestat(os.fstat(file.fileno()), self._status):
                    raise StreamerError(f"{self.name} was replaced while the job ran; run the job again")
                yield file
