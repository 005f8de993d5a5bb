"""ZIP. `zipfile` reads the directory; members are inflated as streams, in any of its methods."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from streamer.errors import StreamerError
from streamer.sources.archives.format import ArchiveFormat, Directory, Entry, Member

if TYPE_CHECKING:
    from zipfile import ZipInfo

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_LOCAL_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH, _SPLIT_MARK, _END_BYTES = 0x7075, b"PK\7\x08", 22 + 0xFFFF


def ends_like_zip(file: BinaryIO) -> bool:
    """Other bytes may come before an archive, as in one that unpacks itself."""
    import zipfile

    return zipfile.is_zipfile(file)


def _read_directory(name: str, file: BinaryIO) -> Directory:
    import zipfile

    if _is_split(file):
        raise StreamerError(f"{name} is a part of a split ZIP archive; join the parts with zip -s 0 --out")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error) as error:
        raise StreamerError(f"{name} is no ZIP archive, or is cut short or damaged ({error})") from None
    starts = sorted(info.header_offset for info in archive.infolist())
    following = dict(zip(starts, [*starts[1:], archive.start_dir], strict=False))
    if len(following) < len(starts) or (starts and not 0 <= starts[0] <= starts[-1] < archive.start_dir):
        raise StreamerError(f"{name} is damaged: its members overlap or lie outside it")
    entries = [_entry(info, following[info.header_offset]) for info in archive.infolist()]
    return Directory([entry for entry in entries if not entry.member.name.endswith("/")])


def _member_name(info: "ZipInfo") -> str:
    name = info.orig_filename
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):  # macOS and many Unix tools write UTF-8 without saying so.
            raw = name.encode("cp437")
            name = (_unicode_path(info.extra, raw) or raw).decode()
    return name.partition("\0")[0].replace("\\", "/")


def _unicode_path(extra: bytes, name: bytes) -> bytes | None:
    """From Info-ZIP's extra field, unless the member has been renamed since that was written."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[4:9] == struct.pack("<BI", 1, zlib.crc32(name)):
            return extra[9 : 4 + size]
        extra = extra[4 + size :]
    return None


def _is_split(file: BinaryIO) -> bool:
    """The last part's end record has its number, and the first part, which has none, starts with a mark."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES))
    tail = file.read()
    if (at := tail.rfind(b"PK\5\6")) >= 0:
        return tail[at + 4 : at + 6] not in (b"\0\0", b"\xff\xff")
    file.seek(0)
    return file.read(4) == _SPLIT_MARK


def _entry(info: "ZipInfo", following: int) -> Entry:
    modified = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*info.date_time)
    member = Member(
        _member_name(info),
        info.file_size,
        info.compress_size,
        modified,
        bool(info.flag_bits & _ENCRYPTED),
    )
    stop = min(following, info.header_offset + _LONGEST_LOCAL_HEADER + info.compress_size)
    return Entry(
        member, (info.header_offset, stop), partial(_MemberDecoder, member, info.compress_type, info.CRC)
    )


class _MemberDecoder:
    """It finishes only if the size and the CRC are those in the directory."""

    def __init__(self, member: Member, method: int, crc: int, name: str) -> None:
        from streamer.sources.archives.zip_methods import METHODS, crc32

        if member.encrypted:
            raise StreamerError(f"{name} is encrypted; unpack it first with its password")
        if method not in METHODS:
            raise StreamerError(f"{name} uses compression method {method}, which is not supported")
        self._name, self._member, self._right_crc = name, member, crc
        self._new_decompressor, self._crc32 = METHODS[method], crc32
        self._header: bytes | None = b""  # until it is whole
        self._skip, self._left = 0, member.compressed_size
        self._crc = self._inflated = 0

    def feed(self, data: bytes, size: int) -> Iterator[bytes]:
        if not (data := self._compressed(data)):
            return
        while not self._stream.eof and (data or not self._stream.needs_input):
            block, data = self._inflate(data, size), b""
            if not block:
                break
            yield block

    def finish(self) -> None:
        if (self._inflated, self._crc) != (self._member.size, self._right_crc):
            raise self._damaged("its content does not match its size and CRC")

    def _compressed(self, block: bytes) -> bytes:
        """What follows the local header, whose extra field may differ from the directory's."""
        if self._header is not None:
            block = self._header = self._header + block
            if len(block) < _LOCAL_HEADER.size:
                return b""
            signature, name_size, extra_size = _LOCAL_HEADER.unpack_from(block)
            if signature != b"PK\3\4":
                raise self._damaged("its header is not where the directory says")
            self._header, self._skip = None, _LOCAL_HEADER.size + name_size + extra_size
            self._stream = self._new_decompressor()
        data, self._skip = block[self._skip : self._skip + self._left], max(0, self._skip - len(block))
        self._left -= len(data)
        return data

    def _inflate(self, data: bytes, size: int) -> bytes:
        try:
            block = self._stream.decompress(data, size)
        except Exception as error:
            raise self._damaged(str(error)) from None
        self._inflated += len(block)
        if self._inflated > self._member.size:
            raise self._damaged(f"it inflates past its declared size of {self._member.size:,} bytes")
        self._crc = self._crc32(block, self._crc)
        return block

    def _damaged(self, cause: str) -> StreamerError:
        return StreamerError(f"{self._name} is damaged: {cause}")


ARCHIVE = ArchiveFormat(
    "ZIP", (".zip",), lambda head: head.startswith((b"PK\3\4", b"PK\5\6", _SPLIT_MARK)), _read_directory
)
