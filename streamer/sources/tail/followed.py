"""One followed stream of lines. It keeps its identity as its file is renamed, copied or compressed."""

import logging
import os
import zlib
from codecs import BOM_UTF8
from statistics import median_low
from typing import NamedTuple, Protocol

import msgspec

from streamer.engine.lines import LINE_END, count_lines, last_line_end
from streamer.engine.records import EXCERPT_BYTES, MAX_RECORD_BYTES
from streamer.names import display_name
from streamer.sources.tail.content import HEAD_BYTES, Content, FoundFile, Stamp

log = logging.getLogger(__name__)

LINE_BITS = 36  # A place is a track's number, shifted left by this, plus a line's number.
_TAIL_BYTES = 4096
_REST_BYTES = 64 << 10
_RECENT_LINES = 101


class Checkpoint(msgspec.Struct):
    """What is saved of a track. It is part of the state's format."""

    id: int
    origin: bytes  # the path that it was first seen at
    path: bytes
    member: str | None
    stamp: Stamp
    size: int  # after inflating
    head: bytes  # its first bytes, consumed or not
    offset: int = 0
    line: int = 1
    crc: int = 0  # of all that is consumed
    tail: bytes = b""  # the last of that
    rest: bytes = b""  # an unfinished last line, in case the file goes
    is_skipping: bool = False  # the rest of a line that is too long
    gone_at: float | None = None
    recent: list[int] = []  # the end times of its last lines
    note: bytes = b""  # for the format
    is_packed: bool = False  # compressed, or a member of an archive


class TailChunk(NamedTuple):
    """Whole lines, or the start of one that is too long."""

    track: "FollowedFile"
    line: int
    data: bytes
    is_last: bool = False  # no record goes on past it
    too_long: bool = False

    @property
    def places(self) -> range:
        return range(self.track.mark.id << LINE_BITS | self.line, self.track.mark.id + 1 << LINE_BITS)


class Readable(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...


class FollowedFile:
    def __init__(self, mark: Checkpoint, now: float) -> None:
        self.mark = mark
        self.active_at = now  # when it last grew or was read
        self.is_final = False  # it will not grow
        self.is_missing = False
        self.problem: str | None = None  # why it is set aside, until its file changes
        self.path = os.fsdecode(mark.path)
        self._looked_to = 0  # No whole record ends between the offset and here.
        self._is_checked = False
        self._reported: str | None = None

    @property
    def name(self) -> str:
        path = display_name(os.fsdecode(self.mark.origin))
        return path if self.mark.member is None else f"{path}/{self.mark.member}"

    @property
    def is_behind(self) -> bool:
        return not self.problem and max(self.mark.offset, self._looked_to) < self.mark.size

    @property
    def clock(self) -> int | None:
        """It takes three lines for a median that one wild date cannot move."""
        return median_low(self.mark.recent) if len(self.mark.recent) >= 3 else None

    def note_times(self, ends: list[int]) -> None:
        self.mark.recent = (self.mark.recent + ends[-_RECENT_LINES:])[-_RECENT_LINES:]

    def is_current(self, path: str, stamp: Stamp) -> bool:
        return self._is_checked and stamp == self.mark.stamp and path == self.path

    def is_intact(self, content: Content) -> bool:
        """Whether this is still our file, with what we have seen of it."""
        mark, stamp = self.mark, content.stamp
        if mark.is_packed:
            return stamp == mark.stamp
        if stamp[:2] != mark.stamp[:2] or stamp.size < mark.size:
            return False
        tail = content.read(mark.offset - len(mark.tail), len(mark.tail))
        return tail == mark.tail and content.read(0, len(mark.head)) == mark.head

    def follow(self, path: str, content: Content, now: float) -> bool:
        """Takes note of our file's new name or size. Returns False if it is no longer ours."""
        mark, stamp = self.mark, content.stamp
        head = mark.head if mark.is_packed else content.read(0, HEAD_BYTES)
        if not self.is_intact(content):
            return False
        self._settle(path, stamp, mark.size if mark.is_packed else stamp.size, head, now)
        return True

    def move(self, sight: FoundFile, now: float) -> None:
        """Goes on in another file."""
        self.mark.member, self.mark.gone_at, self._looked_to = sight.member, None, 0
        self.mark.is_packed = sight.is_packed
        self._settle(sight.path, sight.stamp, sight.size, sight.head, now)

    def _settle(self, path: str, stamp: Stamp, size: int, head: bytes, now: float) -> None:
        mark = self.mark
        if stamp != mark.stamp:
            self.active_at, self.problem = now, None
        self.path, self.is_missing, self._is_checked = path, False, True
        self.is_final = mark.is_packed
        mark.path, mark.stamp, mark.size, mark.head = os.fsencode(path), stamp, size, head

    def distrust(self) -> None:
        """Its file is not as it was, so the next survey must check it."""
        self._is_checked = False

    def put_aside(self, problem: str) -> None:
        if problem != self._reported:
            log.error("set aside %s, until it changes: %s", self.name, problem)
        self.problem = self._reported = problem

    def may_be(self, sight: FoundFile) -> bool:
        return sight.head.startswith(self.mark.head) or self.mark.head.startswith(sight.head)

    def continues_in(self, sight: FoundFile, content: Content) -> bool:
        """Whether the content starts with all that we have consumed."""
        mark = self.mark
        if sight.size < mark.offset:
            return False
        is_likely = sight.is_packed or content.read(mark.offset - len(mark.tail), len(mark.tail)) == mark.tail
        return is_likely and content.checksum(mark.offset) == mark.crc

    def has_consumed(self, sight: FoundFile, content: Content) -> bool:
        """Whether this is a copy from before our last lines were written. Far behind, its head must do."""
        missing = self.mark.offset - sight.size
        if missing > len(self.mark.tail):
            return len(sight.head) == HEAD_BYTES
        return (
            missing > 0
            and zlib.crc32(self.mark.tail[-missing:], content.checksum(sight.size)) == self.mark.crc
        )

    def peek(self, content: Readable, size: int, may_end: bool) -> TailChunk | None:
        """The next lines, of about `size` bytes. With `may_end`, the last needs no line end."""
        mark = self.mark
        while mark.offset < mark.size:
            wanted = min(max(size, 2 * (self._looked_to - mark.offset), 4), mark.size - mark.offset)
            data = content.read(mark.offset, wanted)
            if len(data) < wanted or (isinstance(content, Content) and not self.is_intact(content)):
                raise FileNotFoundError(self.path)
            is_all = mark.offset + wanted == mark.size
            if padding := self._padding(data):
                self._consume(data[:padding])
                continue
            # Within the limit no line can be too long, and past it we take only as far as it goes.
            stop = last_line_end(data, MAX_RECORD_BYTES + 1)
            if not stop and wanted > MAX_RECORD_BYTES:
                return TailChunk(self, mark.line, data[: 2 * EXCERPT_BYTES], too_long=True)
            if wanted > MAX_RECORD_BYTES + 1:
                return TailChunk(self, mark.line, data[:stop], is_last=mark.offset + stop <= self._looked_to)
            if is_all and may_end:
                return TailChunk(self, mark.line, data, is_last=True)
            is_news = mark.offset + stop > self._looked_to
            if is_all:
                mark.rest = data[stop:] if wanted - stop <= _REST_BYTES else b""
            if stop and is_news:
                return TailChunk(self, mark.line, data[:stop])
            self._looked_to = mark.offset + wanted
            if is_all:
                break
        return None

    def advance(self, piece: TailChunk, now: float, lines: int | None = None) -> None:
        """Consumes a piece, or only its first lines."""
        data = piece.data if lines is None else b"".join(piece.data.splitlines(keepends=True)[:lines])
        if not data:
            self._looked_to = self.mark.offset + len(piece.data)
            return
        self._consume(data)
        self.active_at = now
        self.mark.is_skipping = piece.too_long
        self.mark.line += count_lines(data)
        if self.mark.offset + len(self.mark.rest) != self.mark.size:
            self.mark.rest = b""

    def _consume(self, data: bytes) -> None:
        mark = self.mark
        mark.offset += len(data)
        mark.crc = zlib.crc32(data, mark.crc)
        mark.tail = (mark.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def _padding(self, data: bytes) -> int:
        """How many of the next bytes belong to no record."""
        mark = self.mark
        if mark.is_skipping:
            if not (end := LINE_END.search(data)):
                return len(data)
            mark.is_skipping, mark.line = False, mark.line + 1
            return end.end()
        if not mark.offset and data.startswith(BOM_UTF8):
            return len(BOM_UTF8)
        if data.startswith(b"\0") and mark.line == 1:  # The hole that a writer leaves after a truncation.
            return len(data) - len(data.lstrip(b"\0"))
        return int(data.startswith(b"\n") and mark.tail.endswith(b"\r"))
