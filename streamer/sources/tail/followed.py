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

LINE_BITS = 36  # A place is a followed file's number, shifted left by this, plus a line's number.
_TAIL_BYTES = 4096
_REST_BYTES = 64 << 10
_RECENT_LINES = 101


class Checkpoint(msgspec.Struct):
    """What is saved of a followed file. It is part of the state's format."""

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

    followed: "FollowedFile"
    line: int
    data: bytes
    is_last: bool = False  # no record goes on past it
    too_long: bool = False

    @property
    def places(self) -> range:
        return range(
            self.followed.checkpoint.id << LINE_BITS | self.line, self.followed.checkpoint.id + 1 << LINE_BITS
        )


class Readable(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...


class FollowedFile:
    def __init__(self, checkpoint: Checkpoint, now: float) -> None:
        self.checkpoint = checkpoint
        self.active_at = now  # when it last grew or was read
        self.is_final = False  # it will not grow
        self.is_missing = False
        self.problem: str | None = None  # why it is set aside, until its file changes
        self.path = os.fsdecode(checkpoint.path)
        self._looked_to = 0  # No whole record ends between the offset and here.
        self._is_checked = False
        self._reported: str | None = None

    @property
    def name(self) -> str:
        path = display_name(os.fsdecode(self.checkpoint.origin))
        return path if self.checkpoint.member is None else f"{path}/{self.checkpoint.member}"

    @property
    def is_behind(self) -> bool:
        return not self.problem and max(self.checkpoint.offset, self._looked_to) < self.checkpoint.size

    @property
    def clock(self) -> int | None:
        """It takes three lines for a median that one wild date cannot move."""
        return median_low(self.checkpoint.recent) if len(self.checkpoint.recent) >= 3 else None

    def note_times(self, ends: list[int]) -> None:
        self.checkpoint.recent = (self.checkpoint.recent + ends[-_RECENT_LINES:])[-_RECENT_LINES:]

    def is_current(self, path: str, stamp: Stamp) -> bool:
        return self._is_checked and stamp == self.checkpoint.stamp and path == self.path

    def is_intact(self, content: Content) -> bool:
        """Whether this is still our file, with what we have seen of it."""
        checkpoint, stamp = self.checkpoint, content.stamp
        if checkpoint.is_packed:
            return stamp == checkpoint.stamp
        if stamp[:2] != checkpoint.stamp[:2] or stamp.size < checkpoint.size:
            return False
        tail = content.read(checkpoint.offset - len(checkpoint.tail), len(checkpoint.tail))
        return tail == checkpoint.tail and content.read(0, len(checkpoint.head)) == checkpoint.head

    def follow(self, path: str, content: Content, now: float) -> bool:
        """Takes note of our file's new name or size. Returns False if it is no longer ours."""
        checkpoint, stamp = self.checkpoint, content.stamp
        head = checkpoint.head if checkpoint.is_packed else content.read(0, HEAD_BYTES)
        if not self.is_intact(content):
            return False
        self._settle(path, stamp, checkpoint.size if checkpoint.is_packed else stamp.size, head, now)
        return True

    def move(self, found: FoundFile, now: float) -> None:
        """Goes on in another file."""
        self.checkpoint.member, self.checkpoint.gone_at, self._looked_to = found.member, None, 0
        self.checkpoint.is_packed = found.is_packed
        self._settle(found.path, found.stamp, found.size, found.head, now)

    def _settle(self, path: str, stamp: Stamp, size: int, head: bytes, now: float) -> None:
        checkpoint = self.checkpoint
        if stamp != checkpoint.stamp:
            self.active_at, self.problem = now, None
        self.path, self.is_missing, self._is_checked = path, False, True
        self.is_final = checkpoint.is_packed
        checkpoint.path, checkpoint.stamp, checkpoint.size, checkpoint.head = (
            os.fsencode(path),
            stamp,
            size,
            head,
        )

    def distrust(self) -> None:
        """Its file is not as it was, so the next survey must check it."""
        self._is_checked = False

    def put_aside(self, problem: str) -> None:
        if problem != self._reported:
            log.error("set aside %s, until it changes: %s", self.name, problem)
        self.problem = self._reported = problem

    def may_be(self, found: FoundFile) -> bool:
        return found.head.startswith(self.checkpoint.head) or self.checkpoint.head.startswith(found.head)

    def continues_in(self, found: FoundFile, content: Content) -> bool:
        """Whether the content starts with all that we have consumed."""
        checkpoint = self.checkpoint
        if found.size < checkpoint.offset:
            return False
        is_likely = (
            found.is_packed
            or content.read(checkpoint.offset - len(checkpoint.tail), len(checkpoint.tail)) == checkpoint.tail
        )
        return is_likely and content.checksum(checkpoint.offset) == checkpoint.crc

    def has_consumed(self, found: FoundFile, content: Content) -> bool:
        """Whether this is a copy from before our last lines were written. Far behind, its head must do."""
        missing = self.checkpoint.offset - found.size
        if missing > len(self.checkpoint.tail):
            return len(found.head) == HEAD_BYTES
        return (
            missing > 0
            and zlib.crc32(self.checkpoint.tail[-missing:], content.checksum(found.size))
            == self.checkpoint.crc
        )

    def peek(self, content: Readable, size: int, may_end: bool) -> TailChunk | None:
        """The next lines, of about `size` bytes. With `may_end`, the last needs no line end."""
        checkpoint = self.checkpoint
        while checkpoint.offset < checkpoint.size:
            wanted = min(
                max(size, 2 * (self._looked_to - checkpoint.offset), 4), checkpoint.size - checkpoint.offset
            )
            data = content.read(checkpoint.offset, wanted)
            if len(data) < wanted or (isinstance(content, Content) and not self.is_intact(content)):
                raise FileNotFoundError(self.path)
            is_all = checkpoint.offset + wanted == checkpoint.size
            if padding := self._padding(data):
                self._consume(data[:padding])
                continue
            # Within the limit no line can be too long, and past it we take only as far as it goes.
            stop = last_line_end(data, MAX_RECORD_BYTES + 1)
            if not stop and wanted > MAX_RECORD_BYTES:
                return TailChunk(self, checkpoint.line, data[: 2 * EXCERPT_BYTES], too_long=True)
            if wanted > MAX_RECORD_BYTES + 1:
                return TailChunk(
                    self, checkpoint.line, data[:stop], is_last=checkpoint.offset + stop <= self._looked_to
                )
            if is_all and may_end:
                return TailChunk(self, checkpoint.line, data, is_last=True)
            is_news = checkpoint.offset + stop > self._looked_to
            if is_all:
                checkpoint.rest = data[stop:] if wanted - stop <= _REST_BYTES else b""
            if stop and is_news:
                return TailChunk(self, checkpoint.line, data[:stop])
            self._looked_to = checkpoint.offset + wanted
            if is_all:
                break
        return None

    def advance(self, chunk: TailChunk, now: float, lines: int | None = None) -> None:
        """Consumes a piece, or only its first lines."""
        data = chunk.data if lines is None else b"".join(chunk.data.splitlines(keepends=True)[:lines])
        if not data:
            self._looked_to = self.checkpoint.offset + len(chunk.data)
            return
        self._consume(data)
        self.active_at = now
        self.checkpoint.is_skipping = chunk.too_long
        self.checkpoint.line += count_lines(data)
        if self.checkpoint.offset + len(self.checkpoint.rest) != self.checkpoint.size:
            self.checkpoint.rest = b""

    def _consume(self, data: bytes) -> None:
        checkpoint = self.checkpoint
        checkpoint.offset += len(data)
        checkpoint.crc = zlib.crc32(data, checkpoint.crc)
        checkpoint.tail = (checkpoint.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def _padding(self, data: bytes) -> int:
        """How many of the next bytes belong to no record."""
        checkpoint = self.checkpoint
        if checkpoint.is_skipping:
            if not (end := LINE_END.search(data)):
                return len(data)
            checkpoint.is_skipping, checkpoint.line = False, checkpoint.line + 1
            return end.end()
        if not checkpoint.offset and data.startswith(BOM_UTF8):
            return len(BOM_UTF8)
        if (
            data.startswith(b"\0") and checkpoint.line == 1
        ):  # The hole that a writer leaves after a truncation.
            return len(data) - len(data.lstrip(b"\0"))
        return int(data.startswith(b"\n") and checkpoint.tail.endswith(b"\r"))
