"""The rejects file."""

import os
import re
from collections.abc import Sequence

from streamer.engine.protocols import Sink
from streamer.engine.records import Bytes
from streamer.errors import StreamerError, explained
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.paths import default_rejects, first_bytes, is_stream, stamped_rejects
from streamer.outputs.publishers.single import open_jsonl


class RejectsFile:
    """A sink that makes its file on the first reject, and with none removes an earlier run's."""

    draft = None

    def __init__(self, job: Job) -> None:
        self.path = job.rejects or default_rejects(job) or stamped_rejects(job)
        self.is_empty = True
        self._job = job
        # A path that the user chose is opened now, so that a mistake in it shows at once.
        self._sink: Sink | None = open_jsonl(job.rejects) if job.rejects else None

    async def write(self, pieces: Sequence[Bytes]) -> None:
        if not self._sink:
            try:
                self._sink = open_jsonl(self.path)
            except StreamerError as error:
                raise StreamerError(f"{error}; name another file with --rejects") from error
        self.is_empty = False
        await self._sink.write(pieces)

    async def prepare(self) -> None:
        if self._sink and (not self.is_empty or is_stream(self.path)):
            await self._sink.prepare()

    async def commit(self) -> None:
        if self._sink and not self.is_empty:
            await self._sink.commit()
        elif os.path.isfile(self.path) and not is_stream(self.path) and _holds_rejects(self.path):
            with explained(f"remove the earlier rejects in {display_name(self.path)}"):
                os.unlink(os.path.realpath(self.path))

    async def publish_alone(self) -> None:
        """Keeps the rejects of a job that failed, without touching those of the earlier output."""
        if self._sink and self.path == default_rejects(self._job):
            assert self._sink.draft is not None
            draft, earlier = self._sink.draft, self._sink
            self.path, self._sink = stamped_rejects(self._job), None
            try:
                async for block in draft.blocks():
                    await self.write([block])
            finally:
                await earlier.close()
        await self.prepare()
        await self.commit()

    async def close(self) -> None:
        if self._sink:
            await self._sink.close()


def _holds_rejects(path: str) -> bool:
    return bool(re.match(rb'{"source":".*","line":\d+,"reason":', first_bytes(path) or b""))
