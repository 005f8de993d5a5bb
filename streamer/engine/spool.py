"""The way back to any chunk that has been read."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from streamer.engine.chunks import Chunk, Cut
from streamer.engine.protocols import Rereadable, Source
from streamer.engine.scratch import Scratch
from streamer.errors import StreamerError


class _Entry(NamedTuple):
    chunk: Chunk  # without its data
    origin: Rereadable | None  # None for a copy
    offset: int
    size: int
    checksum: int


class Spool:
    """Numbers the chunks, and copies those whose source cannot be read twice."""

    def __init__(self, copies: Scratch) -> None:
        self._copies = copies
        self._entries: list[_Entry] = []
        self._is_recording = True

    async def record(self, inputs: AsyncIterable[tuple[Source, Cut | None]]) -> AsyncGenerator[Chunk]:
        number, first_line = 0, 1
        async for source, cut in inputs:
            if cut is None:
                first_line = 1
                continue
            chunk = Chunk(number, source, first_line or None, cut.data, cut.too_long)
            number, first_line = number + 1, 0
            if self._is_recording:
                origin = source if isinstance(source, Rereadable) else None
                offset = cut.offset if origin else await self._copies.append([cut.data])
                checksum = xxh3_64_intdigest(cut.data)
                self._entries.append(
                    _Entry(chunk._replace(data=b""), origin, offset, len(cut.data), checksum)
                )
            yield chunk

    async def replay(self, numbers: Iterable[int]) -> AsyncIterator[Chunk]:
        for number in numbers:
            chunk, origin, offset, size, checksum = self._entries[number]
            if origin:
                data = await origin.read_range(offset, offset + size)
            else:
                [data] = await self._copies.read([(offset, size)])
            if xxh3_64_intdigest(data) != checksum:
                raise StreamerError(f"{chunk.source.name} was rewritten while it was read; run the job again")
            yield chunk._replace(data=data)

    async def from_start(self, rest: AsyncIterable[Chunk]) -> AsyncIterator[Chunk]:
        """Every chunk, once more and for the last time: those already taken, then `rest`."""
        self._is_recording = False
        async for chunk in self.replay(range(len(self._entries))):
            yield chunk
        async for chunk in rest:
            yield chunk
