"""Grouping without rendering, for output that is encoded a batch of whole groups at a time.

Each group is staged as a *frame*: its number of records and their size, their places, and the records.
"""

import struct
from array import array
from collections.abc import AsyncIterable, AsyncIterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from streamer.engine.records import ENTRY_WIDTH, KEY, SIZE, Bytes, Grouped, Keyed, Lines
from streamer.engine.sorting import picked

if TYPE_CHECKING:
    from streamer.engine.protocols import GroupFormat

_HEADER = struct.Struct("=QQ")


class Collecting(NamedTuple):
    """A format that leaves every group as its records. It counts none as written, and judges no group."""

    inner: "GroupFormat"

    def find_keys(self, lines: Lines) -> Keyed:
        return self.inner.find_keys(lines)

    def gather(self, lines: Lines) -> Grouped:
        return self.inner.gather(lines)

    def group(self, lines: Lines, final: bool) -> Grouped:
        grouped = self.gather(lines)
        texts, places = picked(lines, grouped.members, grouped.member_bounds)
        frames = [
            b"".join((_HEADER.pack(len(own) // 8, len(text)), own, text))
            for text, own in zip(texts, places, strict=True)
        ]
        entries = array("Q", [0]) * len(grouped.entries)
        entries[KEY::ENTRY_WIDTH], entries[SIZE::ENTRY_WIDTH] = grouped.keys, array("Q", map(len, frames))
        bounds = array("Q", accumulate(map(len, frames), initial=0))
        return grouped._replace(entries=entries, output=b"".join(frames), output_bounds=bounds)


async def read_frames(blocks: AsyncIterable[Bytes], size: int) -> AsyncIterator[Lines]:
    """From frames, in blocks of any size, to the records of whole groups, about `size` bytes at a time."""
    unread, data, places = bytearray(), bytearray(), array("Q")
    async for block in blocks:
        unread += block
        at = 0
        while at + _HEADER.size <= len(unread):
            records, length = _HEADER.unpack_from(unread, at)
            start = at + _HEADER.size + 8 * records
            if start + length > len(unread):
                break
            places.frombytes(unread[at + _HEADER.size : start])
            data += unread[start : (at := start + length)]
            if len(data) >= size:
                yield Lines(bytes(data), places)
                data, places = bytearray(), array("Q")
        del unread[:at]
    if data:
        yield Lines(bytes(data), places)
