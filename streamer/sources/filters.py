"""Sources that turn another source's bytes into UTF-8 text."""

import codecs
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from anyio import to_thread

from streamer.engine.protocols import Source
from streamer.errors import StreamerError
from streamer.sources.codecs.codec import Decoder, Inflater
from streamer.sources.packing import HEAD_BYTES, codec_of, refuse_packed


class Filter:
    """A source that passes on another's name, size and position."""

    def __init__(self, inner: Source) -> None:
        self.name = inner.name
        self.size = inner.size
        self._inner = inner

    @property
    def position(self) -> int:
        return self._inner.position


class Decoding(Filter):
    """A source put through a Decoder, which runs in a thread."""

    def __init__(self, inner: Source, decoder: Decoder) -> None:
        super().__init__(inner)
        self._decoder = decoder

    def blocks(self, size: int) -> AsyncGenerator[bytes]:
        return _decoded(self._inner.blocks(size), self._decoder, size)


class Decompressed(Filter):
    """A source that is inflated if it turns out to be compressed.

    With a `remedy`, content that is then still not text, since it is an archive, is an error.
    """

    def __init__(self, inner: Source, encoding: str, remedy: str | None = None) -> None:
        super().__init__(inner)
        self._encoding, self._remedy = encoding, remedy

    async def blocks(self, size: int) -> AsyncGenerator[bytes]:
        async with AsyncExitStack() as cleanup:
            head, blocks = await _peek(self._inner.blocks(size), cleanup)
            if codec := codec_of(self.name, head, self._encoding):
                head, blocks = await _peek(_decoded(blocks, Inflater(self.name, codec), size), cleanup)
            if self._remedy:
                refuse_packed(self.name, head, self._remedy)
            async for block in blocks:
                yield block


async def _decoded(blocks: AsyncGenerator[bytes], decoder: Decoder, size: int) -> AsyncGenerator[bytes]:
    async with aclosing(blocks):
        async for data in blocks:
            output = decoder.feed(data, size)
            while block := await to_thread.run_sync(next, output, b""):
                yield block
    decoder.finish()


async def _peek(
    blocks: AsyncGenerator[bytes], cleanup: AsyncExitStack
) -> tuple[bytes, AsyncGenerator[bytes]]:
    """The first bytes, and all the blocks still."""
    await cleanup.enter_async_context(aclosing(blocks))
    first: list[bytes] = []
    while sum(map(len, first)) < HEAD_BYTES and (block := await anext(blocks, None)) is not None:
        first.append(block)

    async def again() -> AsyncGenerator[bytes]:
        while first:
            yield first.pop(0)
        async for block in blocks:
            yield block

    head = b"".join(block[:HEAD_BYTES] for block in first)[:HEAD_BYTES]
    return head, await cleanup.enter_async_context(aclosing(again()))


def _keep_undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff" * (error.end - error.start), error.end


codecs.register_error("streamer.keep", _keep_undecodable)


def to_utf8(lines: bytes, encoding: str) -> bytes:
    """For whole lines. Bytes that do not decode are treated as in `Transcoded`."""
    return lines.decode(encoding, "streamer.keep").encode(errors="surrogateescape")


class Transcoded(Filter):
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
