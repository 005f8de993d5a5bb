"""Bytes that can be read at any offset, as a ZIP archive must be."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Protocol

from streamer.engine.scratch import Scratch

Range = tuple[int, int]  # start and stop


class Blob(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def expect(self, ranges: Sequence[Range]) -> None:
        """Announces the ranges that `stream` will be asked for, each once and to its end."""

    def stream(self, start: int, stop: int, size: int) -> AsyncGenerator[bytes]:
        """In blocks of at most `size` bytes."""

    async def read_range(self, start: int, stop: int) -> bytes: ...


class MemoryBlob:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.size = len(data)
        self._data = data

    def expect(self, ranges: Sequence[Range]) -> None:
        pass

    async def stream(self, start: int, stop: int, size: int) -> AsyncGenerator[bytes]:
        for offset in range(start, stop, size):
            yield self._data[offset : min(offset + size, stop)]

    async def read_range(self, start: int, stop: int) -> bytes:
        return self._data[start:stop]


class ScratchSource:
    """A temporary file of our own."""

    def __init__(self, name: str, file: Scratch) -> None:
        self.name = name
        self.size = file.size
        self.position = 0
        self._file = file

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        async for block in self._file.blocks(size):
            self.position += len(block)
            yield block


class BlobSource:
    """A blob, or one range of it, read once."""

    def __init__(self, blob: Blob, range: Range | None = None) -> None:
        self._range = range or (0, blob.size)
        self.name = blob.name
        self.size = self._range[1] - self._range[0]
        self.position = 0
        self._blob = blob
        blob.expect([self._range])

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        async with aclosing(self._blob.stream(*self._range, size)) as blocks:
            async for block in blocks:
                self.position += len(block)
                yield block
