"""What following traces and following rows share: a round reads, processes and commits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec
from anyio import to_thread

from streamer.engine.lines import terminated
from streamer.engine.pool import Pool
from streamer.engine.records import Lines, Reject, too_long
from streamer.job import Job
from streamer.outputs.own_files import OwnFiles
from streamer.runners.daemon.committer import Committer
from streamer.runners.daemon.state import State
from streamer.runners.daemon.status import Status
from streamer.sources.filters import to_utf8
from streamer.sources.tail.followed import Checkpoint, FollowedFile, TailChunk
from streamer.sources.tail.stdin import StdinTailer
from streamer.sources.tail.tailer import Tailer

_TIDY_SECONDS = 60


class Follower(ABC):
    """Time is `now`: seconds for which the job has been running and not held back."""

    def __init__(
        self, job: Job, own: OwnFiles, state: State, committer: Committer, pool: Pool, status: Status
    ) -> None:
        self.job, self.state, self.committer, self.pool, self.status = job, state, committer, pool, status
        now = self._tidied_at = state.get("now", float, 0.0)
        next_id = state.get("next_track", int, 0)
        self.tailer: Tailer | StdinTailer = StdinTailer(next_id, now)
        if job.input != ("-",):
            checkpoints = [
                state.decode(checkpoint, Checkpoint)
                for (checkpoint,) in state.query("SELECT mark FROM tracks")
            ]
            self.tailer = Tailer(job, own, checkpoints, next_id, state.get("began_ns", int, 0), now)

    async def start(self) -> None:
        self.committer.claim_output()

    async def round(self, now: float) -> bool:
        """Says whether there is more to do at once."""
        tailer, state = self.tailer, self.state
        skips_all = self.job.from_ == "end" and not state.get("has_surveyed", bool, False)
        await to_thread.run_sync(tailer.poll, now, skips_all)
        state.set("has_surveyed", not skips_all or not tailer.is_unsure)
        for followed in tailer.changed | tailer.active if len(self.committer.names) < tailer.next_id else ():
            if followed.checkpoint.id not in self.committer.names:
                self.committer.names[followed.checkpoint.id] = followed.name
                state.stage("INSERT INTO sources VALUES (?, ?)", [(followed.checkpoint.id, followed.name)])
        state.set("next_track", tailer.next_id)
        is_busy = await self.process(
            [followed for followed in tailer.active if tailer.is_due(followed, now)], now
        )
        if isinstance(tailer, Tailer):
            checkpoints = [
                (followed.checkpoint.id, msgspec.msgpack.encode(followed.checkpoint))
                for followed in tailer.changed
            ]
            state.stage("INSERT OR REPLACE INTO tracks VALUES (?, ?)", checkpoints)
        tailer.changed.clear()
        await self.committer.commit(now)
        if now - self._tidied_at >= min(_TIDY_SECONDS, self.job.expire):
            self._tidy(now)
        self.status.bytes_behind = sum(
            followed.checkpoint.size - followed.checkpoint.offset for followed in tailer.active
        )
        self.status.bytes_lost = tailer.lost_bytes
        return is_busy

    @property
    def has_ended(self) -> bool:
        return self.tailer.has_ended

    def lines_of(self, chunk: TailChunk) -> Lines:
        return Lines(terminated(self.as_utf8(chunk.data)), chunk.places)

    def as_utf8(self, lines: bytes) -> bytes:
        return lines if self.job.is_utf8 else to_utf8(lines, self.job.encoding)

    def reject(self, rejects: Sequence[Reject], good: int = 0) -> None:
        """For lines that have just been read."""
        self.status.read += len(rejects) + good
        self.committer.reject(rejects)

    def reject_too_long(self, chunk: TailChunk) -> None:
        self.reject([too_long(chunk.places[0], chunk.data)])

    @abstractmethod
    async def process(self, due: list[FollowedFile], now: float) -> bool: ...

    @abstractmethod
    def needs_names_since(self, now: float) -> float:
        """The names of sources that had gone by then will never be in a reject."""

    def _tidy(self, now: float) -> None:
        self._tidied_at = now
        self.status.files_set_aside = self.tailer.set_aside
        forgotten = self.tailer.forget(now - max(self.job.expire, self.job.settle))
        self.state.stage("DELETE FROM tracks WHERE id = ?", [(id,) for id in forgotten])
        idle = self.state.get("idle_sources", dict[int, float], {})
        if (since := self.needs_names_since(now)) > -math.inf:
            idle |= {
                id: now
                for id in self.committer.names
                if id not in self.tailer.followed_files and id not in idle
            }
            old = [id for id, at in idle.items() if at < since]
            for id in old:
                del idle[id], self.committer.names[id]
            self.state.stage("DELETE FROM sources WHERE id = ?", [(id,) for id in old])
            self.state.set("idle_sources", idle)
