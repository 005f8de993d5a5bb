"""What an archive format provides."""

from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from streamer import registry
from streamer.sources.blobs import Range
from streamer.sources.codecs.codec import Decoder, without_codec_suffix


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    size: int
    compressed_size: int
    modified: str  # ISO 8601, in UTC for tar, and for ZIP in its maker's local time
    encrypted: bool


class Entry(NamedTuple):
    """A member and the way to its content. It can be pickled."""

    member: Member
    range: Range  # of the archive's bytes
    decoder: Callable[[str], Decoder] | None = None  # given a name for messages; None if they are the content


class Directory(NamedTuple):
    entries: list[Entry]  # the files, in the archive's own order
    links: Sequence[str] = ()  # the names of members that have no content of their own


class ArchiveFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # in lower case, with the dot. A codec's suffix may follow.
    recognises: Callable[[bytes], bool]  # given a file's first 512 bytes
    # Given a name for messages, and the archive. It blocks, and raises StreamerError.
    read_directory: Callable[[str, BinaryIO], Directory]


def archive_formats() -> Iterator[ArchiveFormat]:
    return map(registry.load, registry.ARCHIVES.values())


def archive_by_content(head: bytes) -> ArchiveFormat | None:
    return next((format for format in archive_formats() if format.recognises(head)), None)


def archive_by_name(name: str) -> ArchiveFormat | None:
    name = without_codec_suffix(name).lower()
    return next((format for format in archive_formats() if name.endswith(format.suffixes)), None)
