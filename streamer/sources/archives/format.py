"""Defines what an archive format provides, and recognises one by a file's content or name."""

from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from streamer import registry
from streamer.names import without_codec_suffix
from streamer.sources.blobs import Range
from streamer.sources.codecs.codec import Decoder


class Member(NamedTuple):
    """Describes a file in an archive."""

    name: str
    size: int  # in bytes, once unpacked
    compressed_size: int
    modified: str  # ISO 8601, in UTC for tar, and for ZIP in the local time of the machine that wrote it
    encrypted: bool


class Entry(NamedTuple):
    """Describes a member, where it is stored and how to decode it. It can be pickled."""

    member: Member
    range: Range  # of the archive's bytes
    # Makes the decoder, given a name for messages. It is None if the range's bytes are the content itself.
    decoder: Callable[[str], Decoder] | None = None
    is_hidden: bool = False  # It is a hidden sheet, which is read only if --member chooses it.
    warning: str = ""  # what the user is to be told if it is read


class Directory(NamedTuple):
    """Lists what an archive holds."""

    entries: list[Entry]  # the files, in the archive's own order
    links: Sequence[str] = ()  # the names of the members that are symbolic or hard links
    is_workbook: bool = False  # It is surely one, although it lists no parts.


class ArchiveFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # in lower case, with the dot. A codec's suffix may follow.
    recognises: Callable[[bytes], bool]  # given a file's first 512 bytes
    # Given a name for messages, and the archive. It blocks, and raises StreamerError.
    read_directory: Callable[[str, BinaryIO], Directory]


def archive_formats() -> Iterator[ArchiveFormat]:
    return map(registry.load, registry.ARCHIVES.values())


def archive_by_content(head: bytes) -> ArchiveFormat | None:
    """Returns the format that a file's first bytes show, or None."""
    return next((format for format in archive_formats() if format.recognises(head)), None)


def archive_by_name(name: str) -> ArchiveFormat | None:
    """Returns the format whose suffix a name ends in, before any codec's suffix, or None."""
    name = without_codec_suffix(name).lower()
    return next((format for format in archive_formats() if name.endswith(format.suffixes)), None)
