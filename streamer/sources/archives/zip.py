"""The members of a ZIP archive. `zipfile` reads the directory; members are inflated as streams."""

import io
import struct
import zipfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import NamedTuple

from anyio import to_thread
from isal import isal_zlib

from streamer.errors import StreamerError
from streamer.sources.archives.zip_methods import ERRORS, METHODS, Decompressor
from streamer.sources.blobs import Blob, Range

TAIL_BYTES = 128 << 10  # holds the end record with the longest comment, and most directories
_MAX_DIRECTORY_BYTES = 256 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_LOCAL_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    size: int
    compressed_size: int
    modified: str  # ISO 8601, in the local time of whoever made the archive
    encrypted: bool


class Entry(NamedTuple):
    member: Member
    method: int
    crc: int
    range: Range  # its local header and data lie within this


class _NotFetchedError(Exception):
    pass


class _Tail(io.BytesIO):
    """The end of an archive, as a file of the archive's full size."""

    def __init__(self, data: bytes, size: int) -> None:
        super().__init__()
        self._data, self._size, self._position = data, size, 0

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        if (start := self._position - (self._size - len(self._data))) < 0:
            raise _NotFetchedError(self._position)
        data = self._data[start:] if size is None or size < 0 else self._data[start : start + size]
        self._position += len(data)
        return data


async def read_directory(blob: Blob) -> list[Entry]:
    """The archive's files, in its own order. It reads the end of the archive, at most twice."""
    tail = await blob.read_range(max(0, blob.size - TAIL_BYTES), blob.size)
    while True:
        try:
            archive = zipfile.ZipFile(_Tail(tail, blob.size))
        except _NotFetchedError as missing:
            if blob.size - missing.args[0] > _MAX_DIRECTORY_BYTES:
                raise StreamerError(
                    f"the directory of {blob.name} is over {_MAX_DIRECTORY_BYTES >> 20} MiB"
                ) from None
            tail = await blob.read_range(missing.args[0], blob.size - len(tail)) + tail
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error) as error:
            refuse_web_page(blob.name, await blob.read_range(0, min(blob.size, 512)))
            raise StreamerError(
                f"{blob.name} is no ZIP archive, or is cut short or damaged ({error})"
            ) from None
        else:
            break
    starts = sorted(info.header_offset for info in archive.infolist())
    following = dict(zip(starts, [*starts[1:], archive.start_dir], strict=False))
    if len(following) < len(starts) or (starts and not 0 <= starts[0] <= starts[-1] < archive.start_dir):
        raise StreamerError(f"{blob.name} is damaged: its members overlap or lie outside it")
    entries = [_entry(info, following[info.header_offset]) for info in archive.infolist()]
    return [entry for entry in entries if not entry.member.name.endswith("/")]


def refuse_web_page(name: str, start: bytes) -> None:
    if (
        start.removeprefix(b"\xef\xbb\xbf")
        .lstrip()
        .lower()
        .startswith((b"<!doctype html", b"<html", b"<head", b"<!--"))
    ):
        raise StreamerError(
            f"{name} is a web page, perhaps a login page, and not data; a token can go in --header"
        )


def member_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):  # macOS and many Unix tools write UTF-8 without saying so.
            return name.encode("cp437").decode()
    return name


def _entry(info: zipfile.ZipInfo, following: int) -> Entry:
    modified = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*info.date_time)
    member = Member(
        member_name(info),
        info.file_size,
        info.compress_size,
        modified,
        bool(info.flag_bits & _ENCRYPTED),
    )
    stop = min(following, info.header_offset + _LONGEST_LOCAL_HEADER + info.compress_size)
    return Entry(member, info.compress_type, info.CRC, (info.header_offset, stop))


class MemberSource:
    """It ends only if its size and CRC are those in the directory."""

    def __init__(self, blob: Blob, entry: Entry) -> None:
        self.name = f"{blob.name}/{entry.member.name}"
        self.member = entry.member
        self.size = entry.member.compressed_size
        self.position = 0
        self._blob = blob
        self._entry = entry
        self._crc = self._inflated = 0
        if entry.member.encrypted:
            raise StreamerError(f"{self.name} is encrypted; unpack it first with its password")
        if entry.method not in METHODS:
            raise StreamerError(f"{self.name} uses compression method {entry.method}, which is not supported")

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        decompressor = METHODS[self._entry.method]()
        async with aclosing(self._blob.stream(*self._entry.range, size)) as raw:
            async for data in self._compressed(raw):
                while not decompressor.eof and (data or not decompressor.needs_input):
                    block, data = await to_thread.run_sync(self._inflate, decompressor, data, size), b""
                    if not block:
                        break
                    yield block
        if (self._inflated, self._crc) != (self.member.size, self._entry.crc):
            raise self._damaged("its content does not match its size and CRC")

    async def _compressed(self, raw: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """What follows the local header, whose extra field may differ from the directory's."""
        head, skip = b"", None
        async for block in raw:
            if skip is None:
                if len(block := head + block) < _LOCAL_HEADER.size:
                    head = block
                    continue
                signature, name_size, extra_size = _LOCAL_HEADER.unpack_from(block)
                if signature != b"PK\3\4":
                    raise self._damaged("its header is not where the directory says")
                skip = _LOCAL_HEADER.size + name_size + extra_size
            data, skip = block[skip : skip + self.size - self.position], max(0, skip - len(block))
            self.position += len(data)
            yield data

    def _inflate(self, decompressor: Decompressor, data: bytes, size: int) -> bytes:
        try:
            block = decompressor.decompress(data, size)
        except ERRORS as error:
            raise self._damaged(str(error)) from None
        self._inflated += len(block)
        if self._inflated > self.member.size:
            raise self._damaged(f"it inflates past its declared size of {self.member.size:,} bytes")
        self._crc = isal_zlib.crc32(block, self._crc)
        return block

    def _damaged(self, cause: str) -> StreamerError:
        return StreamerError(f"{self.name} is damaged: {cause}")
