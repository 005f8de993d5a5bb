"""What a codec provides, how one is recognised, and decompressing with any of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from streamer import registry
from streamer.errors import StreamerError

_STEP_BYTES = 128 << 10  # of input at a time, since the end of each stream copies what follows it


class Decompressor(Protocol):
    """One stream, with the interface of `bz2.BZ2Decompressor`. It raises any exception on bad data."""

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
    new_decompressor: Callable[[], Decompressor]  # It imports the library, so that recognising needs none.


class Decoder(Protocol):
    """Turns stored bytes into content, with no I/O. Both methods raise StreamerError."""

    def feed(self, data: bytes, size: int) -> Iterator[bytes]:
        """What `data` adds, in blocks of at most about `size` bytes. Exhaust it before the next call."""

    def finish(self) -> None:
        """Checks that all has come."""


def _codecs() -> Iterator[Codec]:
    return map(registry.load, registry.CODECS.values())


def codec_by_content(head: bytes) -> Codec | None:
    return next((codec for codec in _codecs() if head.startswith(codec.magics)), None)


def codec_by_name(name: str) -> Codec | None:
    name = name.lower()
    return next((codec for codec in _codecs() if name.endswith(codec.suffixes)), None)


def without_codec_suffix(name: str) -> str:
    return name.rpartition(".")[0] if codec_by_name(name) else name


class Inflater:
    """A Decoder for all the streams of a compressed file, which may have zeros between and after them."""

    def __init__(self, name: str, codec: Codec) -> None:
        self._name, self._codec = name, codec
        self._stream = codec.new_decompressor()

    def feed(self, data: bytes, size: int) -> Iterator[bytes]:
        blocks: list[bytes] = []
        room = size
        for offset in range(0, len(data), _STEP_BYTES):
            rest = data[offset : offset + _STEP_BYTES]
            while True:
                if self._stream.eof:
                    if not (rest := rest.lstrip(b"\0")):
                        break
                    self._stream = self._codec.new_decompressor()
                block = self._decompress(rest, room)
                rest = self._stream.unused_data if self._stream.eof else b""
                blocks.append(block)
                if (room := room - len(block)) <= 0:
                    yield b"".join(blocks)
                    blocks, room = [], size
                elif not self._stream.eof and (self._stream.needs_input or not block):
                    break
        if room < size:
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
