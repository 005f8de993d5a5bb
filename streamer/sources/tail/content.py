"""Reading a file, a gzip file or a ZIP member at an offset."""

import gzip
import lzma
import os
import zipfile
import zlib
from contextlib import ExitStack
from typing import IO, NamedTuple, Self

from streamer.sources.archives.zip import member_name

HEAD_BYTES = 1024
_BLOCK = 1 << 20

# What a file that cannot be read raises. RuntimeError is for an encrypted member.
UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    RuntimeError,
    KeyError,
    ValueError,
)


def is_packed(path: str) -> bool:
    return path.lower().endswith((".gz", ".zip"))


class Stamp(NamedTuple):
    """What changes when a file does."""

    device: int
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, file: str | int) -> "Stamp | None":
        try:
            status = os.stat(file)
        except OSError:
            return None
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class Content:
    """An open file. A packed one is quick to read only forwards."""

    def __init__(self, path: str, member: str | None = None) -> None:
        with ExitStack() as files:
            self._file = files.enter_context(open(path, "rb"))
            stream: IO[bytes] | gzip.GzipFile = self._file
            if member is not None:
                archive = files.enter_context(zipfile.ZipFile(self._file))
                info = {member_name(info): info for info in archive.infolist()}[member]
                stream = files.enter_context(archive.open(info))
            if (member or path).lower().endswith(".gz"):
                stream = files.enter_context(gzip.GzipFile(fileobj=stream))
            self._stream = stream
            self._files = files.pop_all()
        self._at, self._buffer = 0, b""

    @property
    def stamp(self) -> Stamp:
        stamp = Stamp.of(self._file.fileno())
        assert stamp is not None
        return stamp

    def read(self, offset: int, size: int) -> bytes:
        if self._stream is self._file:
            return os.pread(self._file.fileno(), size, offset)
        if self._at <= offset <= self._at + len(self._buffer):
            self._buffer = self._buffer[offset - self._at :]
        else:
            self._stream.seek(offset)
            self._buffer = b""
        self._at = offset
        self._buffer += self._stream.read(max(0, size - len(self._buffer)))
        return self._buffer[:size]

    def checksum(self, size: int) -> int:
        crc = 0
        for offset in range(0, size, _BLOCK):
            crc = zlib.crc32(self.read(offset, min(_BLOCK, size - offset)), crc)
        return crc

    def close(self) -> None:
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FoundFile(NamedTuple):
    """A look at content that is not followed yet. For a packed file, it proves that file complete."""

    path: str
    member: str | None
    stamp: Stamp
    size: int
    head: bytes
    last: bytes

    @classmethod
    def of(cls, path: str, member: str | None, stamp: Stamp) -> "FoundFile":
        with Content(path, member) as content:
            if content.stamp[:2] != stamp[:2]:
                raise FileNotFoundError(path)
            head, size = content.read(0, HEAD_BYTES), stamp.size
            if not is_packed(path):
                return cls(
                    path,
                    member,
                    stamp,
                    size,
                    head,
                    content.read(max(0, size - HEAD_BYTES), min(size, HEAD_BYTES)),
                )
            size, last = 0, b""
            while block := content.read(size, _BLOCK):
                size, last = size + len(block), (last + block)[-HEAD_BYTES:]
            return cls(path, member, stamp, size, head, last)
