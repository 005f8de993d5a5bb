"""Reading a file at an offset, be it plain, compressed or a member of an archive."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple, Self

from isal.isal_zlib import crc32

from streamer.errors import StreamerError
from streamer.job import Job
from streamer.names import display_name
from streamer.sources import packing
from streamer.sources.archives.format import Entry
from streamer.sources.codecs.codec import Inflater
from streamer.sources.members import wanted_entries
from streamer.sources.packing import Packing
from streamer.sources.tail.stamps import Stamp, birth_of

HEAD_BYTES = 1024
UNREADABLE = (OSError, StreamerError)
_BLOCK = 1 << 20
_OPEN_ARCHIVES = 2


class Content:
    """An open file. A packed one is given as a function that starts its blocks, and is quick only forwards."""

    def __init__(
        self, file: BinaryIO, files: ExitStack, unpack: Callable[[], Iterator[bytes]] | None
    ) -> None:
        self._file, self._files, self._unpack = file, files, unpack
        self._blocks: Iterator[bytes] | None = None
        self._at, self._buffer = 0, bytearray()

    @property
    def fd(self) -> int:
        return self._file.fileno()

    @property
    def stamp(self) -> Stamp:
        if not (stamp := Stamp.of(self.fd)):
            raise FileNotFoundError(self._file.name)
        return stamp

    def read(self, offset: int, size: int) -> bytes:
        if not self._unpack:
            return os.pread(self._file.fileno(), size, offset)
        if not self._blocks or offset < self._at:
            self._blocks, self._at, self._buffer = self._unpack(), 0, bytearray()
        while True:
            passed = min(offset - self._at, len(self._buffer))
            del self._buffer[:passed]
            self._at += passed
            if len(self._buffer) >= size or not (block := next(self._blocks, b"")):
                return bytes(self._buffer[:size])
            self._buffer += block

    def blocks(self, start: int, stop: int) -> Iterator[bytes]:
        return (self.read(offset, min(_BLOCK, stop - offset)) for offset in range(start, stop, _BLOCK))

    def checksum(self, size: int) -> int:
        """Of its first bytes."""
        crc = 0
        for block in self.blocks(0, size):
            crc = crc32(block, crc)
        return crc

    def close(self) -> None:
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Archive(NamedTuple):
    file: BinaryIO  # no longer compressed
    entries: dict[str, Entry]  # those that the job reads


class ContentOpener:
    """It keeps the last few archives open, so that each member need not unpack its archive again."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._archives: dict[Stamp, _Archive] = {}  # least recently used first

    def packing_of(self, path: str) -> Packing:
        with open(path, "rb") as file:
            return self._packing(path, file)

    def members(self, path: str) -> list[str]:
        with open(path, "rb") as file:
            return list(self._archive(path, file).entries)

    def open(self, path: str, member: str | None, is_packed: bool) -> Content:
        name, unpack = display_name(path), None
        with ExitStack() as files:
            file = files.enter_context(open(path, "rb"))
            if member is not None:
                archive = self._archive(path, file)
                if not (entry := archive.entries.get(member)):
                    raise StreamerError(f"{name} has no member {member} that this job reads")
                files.callback(os.close, fd := os.dup(archive.file.fileno()))
                unpack = partial(self._content, f"{name}/{member}", fd, entry)
            elif is_packed:
                unpack = partial(self._content, name, file.fileno(), None)
            return Content(file, files.pop_all(), unpack)

    def close(self) -> None:
        """Frees the archives. It can be used again."""
        while self._archives:
            self._archives.popitem()[1].file.close()

    def _packing(self, path: str, file: BinaryIO) -> Packing:
        return packing.packing_of(display_name(path), file, self._job.encoding, bool(self._job.member))

    def _content(self, name: str, fd: int, entry: Entry | None) -> Iterator[bytes]:
        start, stop = entry.range if entry else (0, os.fstat(fd).st_size)
        blocks: Iterator[bytes] = (
            os.pread(fd, min(_BLOCK, stop - at), at) for at in range(start, stop, _BLOCK)
        )
        if entry and entry.decoder:
            blocks = packing.decoded(blocks, entry.decoder(name), _BLOCK)
        head = packing.first_bytes(blocks)
        blocks = chain([head], blocks)
        codec = packing.codec_of(name, head[: packing.HEAD_BYTES], self._job.encoding)
        return packing.decoded(blocks, Inflater(name, codec), _BLOCK) if codec else blocks

    def _archive(self, path: str, file: BinaryIO) -> _Archive:
        stamp = Stamp.of(file.fileno())
        assert stamp is not None
        is_open = stamp in self._archives
        self._archives[stamp] = self._archives.pop(stamp) if is_open else self._read_archive(path, file)
        if len(self._archives) > _OPEN_ARCHIVES:
            self._archives.pop(next(iter(self._archives))).file.close()
        return self._archives[stamp]

    def _read_archive(self, path: str, file: BinaryIO) -> _Archive:
        name, (codec, format) = display_name(path), self._packing(path, file)
        if not format:
            raise StreamerError(f"{name} is no longer an archive")
        with ExitStack() as files:
            plain: BinaryIO
            if codec:
                plain = files.enter_context(tempfile.TemporaryFile(dir=self._job.temp_dir))
                plain.writelines(self._content(name, file.fileno(), None))
                plain.flush()
            else:
                plain = files.enter_context(open(os.dup(file.fileno()), "rb", buffering=0))
            chosen = wanted_entries(self._job, name, packing.read_directory(name, format, plain))
            if not chosen:
                raise StreamerError(f"{name} has no members to read")
            if len(entries := {entry.member.name: entry for entry in chosen}) < len(chosen):
                raise StreamerError(f"{name} has two members with the same name")
            files.pop_all()
        return _Archive(plain, entries)


class FoundFile(NamedTuple):
    """A look at content that is not followed yet. For a packed file, it proves that file complete."""

    path: str
    member: str | None
    is_packed: bool
    stamp: Stamp
    size: int
    head: bytes
    last: bytes
    birth: int

    @classmethod
    def of(cls, opener: ContentOpener, path: str, member: str | None, is_packed: bool, stamp: Stamp) -> Self:
        with opener.open(path, member, is_packed) as content:
            if content.stamp[:2] != stamp[:2]:
                raise FileNotFoundError(path)
            head = content.read(0, HEAD_BYTES)
            if is_packed:
                size, last = 0, b""
                while block := content.read(size, _BLOCK):
                    size, last = size + len(block), (last + block[-HEAD_BYTES:])[-HEAD_BYTES:]
            else:
                size = stamp.size
                last = content.read(max(0, size - HEAD_BYTES), min(size, HEAD_BYTES))
            return cls(path, member, is_packed, stamp, size, head, last, birth_of(content.fd))
