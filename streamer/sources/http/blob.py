"""A remote file, fetched in pieces: in parallel, on demand and a bounded way ahead."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from streamer.sources.blobs import Range
from streamer.sources.http.remote import Remote

PIECE_BYTES = 2 << 20
_GAP_BYTES = 32 << 10  # Ranges this close are fetched together, since a request costs more.


@dataclass
class _Range:
    start: int
    stop: int
    readers: int = 0  # that have yet to pass it
    arrived: anyio.Event | None = None  # set up when it is requested
    data: bytes = b""


class HttpBlob:
    def __init__(self, remote: Remote, tasks: TaskGroup, connections: int) -> None:
        self.name = remote.name
        self.remote = remote
        self._tasks = tasks
        self._ahead = 2 * connections
        self._pieces: list[_Range] = []

    @property
    def size(self) -> int:
        return self.remote.size

    def expect(self, ranges: Sequence[Range]) -> None:
        merged: list[Range] = []
        for start, stop in sorted(ranges):
            if merged and start - merged[-1][1] <= _GAP_BYTES:
                start = merged.pop()[0]
            merged.append((start, stop))
        self._pieces = [
            _Range(at, min(at + PIECE_BYTES, stop))
            for start, stop in merged
            for at in range(start, stop, PIECE_BYTES)
        ]
        for start, stop in ranges:
            for index in self._covering(start, stop):
                self._pieces[index].readers += 1

    async def stream(self, start: int, stop: int, size: int) -> AsyncGenerator[bytes]:
        for index in self._covering(start, stop):
            for piece in self._pieces[index : index + self._ahead]:
                if not piece.arrived and piece.readers:
                    piece.arrived = anyio.Event()
                    self._tasks.start_soon(self._fetch, piece, piece.arrived)
            piece = self._pieces[index]
            assert piece.arrived is not None
            await piece.arrived.wait()
            data = piece.data[max(0, start - piece.start) : stop - piece.start]
            piece.readers -= 1
            if not piece.readers:
                piece.data = b""
            for offset in range(0, len(data), size):
                yield data[offset : offset + size]

    async def read_range(self, start: int, stop: int) -> bytes:
        return await self.remote.fetch(start, stop)

    async def _fetch(self, piece: _Range, arrived: anyio.Event) -> None:
        piece.data = await self.remote.fetch(piece.start, piece.stop)
        arrived.set()

    def _covering(self, start: int, stop: int) -> range:
        first = bisect_right(self._pieces, start, key=lambda piece: piece.stop)
        return range(first, bisect_left(self._pieces, stop, key=lambda piece: piece.start))
