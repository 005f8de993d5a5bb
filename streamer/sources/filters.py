"""Sources that turn another source's bytes into UTF-8 text."""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing

from anyio import to_thread

from streamer.engine.protocols import Source
from streamer.errors import StreamerError


class Filter:
    """A source that passes on another's name, size and position."""

    def __init__(self, inner: Source) -> None:
        self.name = inner.name
        self.size = inner.size
        self._inner = inner

    @property
    def position(self) -> int:
        return self._inner.position


class Gunzipped(Filter):
    """All the members of a gzip file, each checked against its CRC."""

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        from isal import isal_zlib

        member = isal_zlib.decompressobj(wbits=31)
        async with aclosing(self._inner.blocks(size)) as blocks:
            async for data in blocks:
                while True:
                    if member.eof:
                        if not (data := data.lstrip(b"\0")):  # Tape blocks are padded with zeros.
                            break
                        member = isal_zlib.decompressobj(wbits=31)
                    try:
                        block = await to_thread.run_sync(member.decompress, data, size)
                    except isal_zlib.error as error:  # type: ignore[misc]
                        raise StreamerError(f"{self.name} is damaged, or is not gzip: {error}") from None
                    data = member.unused_data if member.eof else member.unconsumed_tail
                    if block:
                        yield block
                    elif not data:
                        break
        if not member.eof:
            raise StreamerError(f"{self.name} is truncated: it ends before its gzip data does")


def _keep_undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff" * (error.end - error.start), error.end


codecs.register_error("streamer.keep", _keep_undecodable)


def to_utf8(lines: bytes, encoding: str) -> bytes:
    """For whole lines. Bytes that do not decode are treated as in `Decoded`."""
    return lines.decode(encoding, "streamer.keep").encode(errors="surrogateescape")


class Decoded(Filter):
    """Text in another encoding. A byte that does not decode becomes 0xFF, which is never UTF-8."""

    def __init__(self, inner: Source, encoding: str) -> None:
        super().__init__(inner)
        self._encoding = encoding

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding)("streamer.keep")
        try:
            async with aclosing(self._inner.blocks(size)) as blocks:
                async for block in blocks:
                    yield decoder.decode(block).encode(errors="surrogateescape")
            yield decoder.decode(b"", final=True).encode(errors="surrogateescape")
        except UnicodeError as error:
            raise StreamerError(
                f"cannot read {self.name} with --encoding {self._encoding}: {error}"
            ) from None
