"""JSON Lines to a file, a gzip file, a stream or nowhere."""

from collections.abc import Sequence

import msgspec
from anyio import to_thread

from streamer.engine.protocols import Sink
from streamer.engine.records import Bytes
from streamer.engine.scratch import Scratch
from streamer.outputs.paths import is_stream
from streamer.outputs.publishers.atomic import AtomicFile
from streamer.outputs.publishers.stream import Stream


def open_jsonl(path: str) -> Sink:
    sink: Sink = Stream(path) if is_stream(path) else AtomicFile(path)
    return Gzipped(sink) if path.lower().endswith(".gz") else sink


async def publish_json(sink: Sink, value: object) -> None:
    """Makes one line of JSON the sink's whole output, and closes it."""
    try:
        await sink.write([msgspec.json.encode(value), b"\n"])
        await sink.prepare()
        await sink.commit()
    finally:
        await sink.close()


class Gzipped:
    """Compresses into another sink. The header has no name or time, so runs give the same bytes."""

    draft = None

    def __init__(self, inner: Sink) -> None:
        from isal import isal_zlib

        self._inner = inner
        self._compressor = isal_zlib.compressobj(wbits=31)

    async def write(self, pieces: Sequence[Bytes]) -> None:
        await self._inner.write([await to_thread.run_sync(self._compressor.compress, b"".join(pieces))])

    async def prepare(self) -> None:
        await self._inner.write([self._compressor.flush()])
        await self._inner.prepare()

    async def commit(self) -> None:
        await self._inner.commit()

    async def close(self) -> None:
        await self._inner.close()


class Discard:
    """Publishes nothing. Given a `draft`, it leaves the output there for the caller."""

    def __init__(self, draft: Scratch | None = None) -> None:
        self.draft = draft

    async def write(self, pieces: Sequence[Bytes]) -> None:
        pass

    async def prepare(self) -> None:
        pass

    async def commit(self) -> None:
        pass

    async def close(self) -> None:
        pass
