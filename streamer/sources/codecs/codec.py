"""Defines what a codec, or compression format, provides, and recognises and decompresses files with any of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from streamer import registry
from streamer.errors import StreamerError

# Input is fed in steps of this size. At the end of each stream, a decompressor copies all the input left over to
# `unused_data`, which would take quadratic time in a file of many small streams.
_STEP_BYTES = 128 << 10


class Decompressor(Protocol):
    """Decompresses one stream, with the interface of `bz2.BZ2Decompressor`. Bad data may raise any exception."""

    @property
    def needs_input(self) -> bool: ...

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # in lower case, with the dot
    magics: tuple[bytes, ...]  # A file starts with one of these.
    # This imports the codec's library, so that merely recognising a file imports none.
    new_decompressor: Callable[[], Decompressor]


class Decoder(Protocol):
    """Turns stored bytes into content, with no I/O. Both methods raise StreamerError."""

    def feed(self, data: bytes, size: int) -> Iterator[bytes]:
        """Yields the content that `data` adds, in blocks of at most about `size` bytes.

        Exhaust the iterator before the next call.
        """

    def finish(self) -> None:
        """Checks that the content is complete. Call it after the last `feed`."""


def _codecs() -> Iterator[Codec]:
    return map(registry.load, registry.CODECS.values())


def codec_by_content(head: bytes) -> Codec | None:
    """Returns the codec whose magic bytes a file starts with, or None."""
    return next((codec for codec in _codecs() if head.startswith(codec.magics)), None)


def codec_by_name(name: str) -> Codec | None:
    """Returns the codec whose suffix a file's name ends in, or None."""
    name = name.lower()
    return next((codec for codec in _codecs() if name.endswith(codec.suffixes)), None)


class Inflater:
    """Decodes a compressed file, which may have several streams, with zeros between and after them."""

    def __init__(self, name: str, codec: Codec) -> None:
        self._name = name
        self._codec = codec
        self._stream = codec.new_decompressor()

    def feed(self, data: bytes, size: int) -> Iterator[bytes]:
        blocks: list[bytes] = []
        room = size  # what `blocks` may still take before they are yielded as one
        for offset in range(0, len(data), _STEP_BYTES):
            rest = data[offset : offset + _STEP_BYTES]
            while True:
                if self._stream.eof:
                    rest = rest.lstrip(b"\0")
                    if not rest:
                        break
                    self._stream = self._codec.new_decompressor()
                block = self._decompress(rest, room)
                rest = self._stream.unused_data if self._stream.eof else b""
                blocks.append(block)
                room -= len(block)
                if room <= 0:
                    yield b"".join(blocks)
                    blocks = []
                    room = size
                elif not self._stream.eof and (self._stream.needs_input or not block):
                    break  # This step's input is used up.
        if room < size:  # Some content is not yielded yet.
            yield b"".join(blocks)

    def finish(self) -> None:
        if not self._stream.eof:
            raise truncated(self._name, self._codec)

    def _decompress(self, data: bytes, size: int) -> bytes:
        try:
            return self._stream.decompress(data, size)
        except Exception as error:
            if "too much memory" in str(error):  # zstd --long=28 and up
                raise StreamerError(
                    f"{self._name} needs a window of over 128 MiB to decompress; unpack it first"
                ) from None
            raise damaged(self._name, self._codec, error) from None


def truncated(name: str, codec: Codec) -> StreamerError:
    return StreamerError(f"{name} is truncated: it ends before its {codec.name} data does")


def damaged(name: str, codec: Codec, cause: object) -> StreamerError:
    return StreamerError(f"{name} is damaged, or is not {codec.name}: {cause}")
