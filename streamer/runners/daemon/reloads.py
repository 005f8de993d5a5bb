"""Keeping tables current: each new or rewritten CSV file is one atomic load."""

import logging
import os

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from streamer.engine.pool import Pool
from streamer.engine.stats import Stats
from streamer.errors import RejectedError, StreamerError
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.own_files import OwnFiles
from streamer.runners.daemon.committer import Committer
from streamer.runners.daemon.state import State
from streamer.runners.daemon.status import Status, may_pass
from streamer.runners.plan import plan
from streamer.runners.publishing import publish
from streamer.runners.rows import load_rows
from streamer.sources.codecs.codec import without_codec_suffix
from streamer.sources.tail.content import Stamp
from streamer.sources.tail.watch import Watcher

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 1.0


def _is_same(one: Stamp | None, other: Stamp) -> bool:
    return one is not None and (one.size, one.modified) == (other.size, other.modified)


class Reloader:
    """A crash between a load and its record repeats the load, which then changes nothing."""

    has_ended = False

    def __init__(
        self, job: Job, own: OwnFiles, state: State, committer: Committer, pool: Pool, status: Status
    ) -> None:
        self._job, self._state, self._committer, self._pool, self._status = (
            job,
            state,
            committer,
            pool,
            status,
        )
        self._watcher = Watcher(job, own)
        self._done = {
            os.fsdecode(path): state.decode(stamp, Stamp)
            for path, stamp in state.query("SELECT * FROM loaded")
        }
        self._changed: dict[str, tuple[Stamp, float]] = {}
        self._failed: dict[str, Stamp] = {}
        self._gone: dict[str, float] = {}
        self._next_survey = 0.0
        self._rejects = os.path.join(state.folder, "load.rejects.jsonl")

    async def start(self) -> None:
        pass

    async def round(self, now: float) -> bool:
        if now < self._next_survey:
            return False
        stamps = await to_thread.run_sync(self._survey)
        if self._job.from_ == "end" and not self._state.get("has_surveyed", bool, False):
            for path, stamp in stamps.items():
                self._record(path, stamp)
        self._state.set("has_surveyed", True)
        self._failed = {path: stamp for path, stamp in self._failed.items() if stamps.get(path) == stamp}
        fresh = {path: stamp for path, stamp in stamps.items() if not _is_same(self._done.get(path), stamp)}
        for path in [path for path in fresh if self._was_loaded_elsewhere(path, stamps)]:
            self._record(path, fresh.pop(path))
        self._changed = {
            path: known if (known := self._changed.get(path)) and known[0] == stamp else (stamp, now)
            for path, stamp in fresh.items()
            if path not in self._failed
        }
        self._forget_gone(stamps, now)
        settled = [path for path, (_, since) in self._changed.items() if now - since >= self._job.settle]
        if settled:
            path = min(settled, key=lambda path: (stamps[path].modified, path))
            await self._load(path, stamps[path], now)
        await self._committer.commit(now)
        self._status.bytes_behind = sum(
            stamp.size for path, (stamp, _) in self._changed.items() if self._done.get(path) != stamp
        )
        self._status.files_set_aside = len(self._failed)
        self._next_survey = now if settled else now + min(_SURVEY_SECONDS, self._job.settle / 2)
        return bool(settled)

    def _was_loaded_elsewhere(self, path: str, stamps: dict[str, Stamp]) -> bool:
        """An old export that is renamed or compressed must not bring its old rows back."""
        stamp, plain = stamps[path], without_codec_suffix(path)
        if plain != path and (original := self._done.get(plain)):
            return plain not in stamps or _is_same(stamps[plain], original)
        return any(
            old.modified == stamp.modified
            and (old.size == stamp.size or plain != path)
            and not _is_same(stamps.get(other), old)
            for other, old in self._done.items()
            if other != path
        )

    def _forget_gone(self, stamps: dict[str, Stamp], now: float) -> None:
        """Only after a while, since it may yet turn up under another name, and not if its folder is away."""
        gone = [
            path for path in self._done if path not in stamps and os.path.isdir(os.path.dirname(path) or ".")
        ]
        self._gone = {path: self._gone.get(path, now) for path in gone}
        old = [path for path in gone if now - self._gone[path] > self._job.expire]
        for path in old:
            del self._done[path]
        self._state.stage("DELETE FROM loaded WHERE path = ?", [(os.fsencode(path),) for path in old])

    def _survey(self) -> dict[str, Stamp]:
        paths = [path for path, is_input in self._watcher.files(is_forced=False).items() if is_input]
        return {path: stamp for path in paths if (stamp := Stamp.of(path))}

    async def _load(self, path: str, stamp: Stamp, now: float) -> None:
        job = replace(
            self._job,
            input=(os.path.join(".", path) if path == "-" else path,),
            follow=False,
            state=None,
            from_=None,
        )
        job, status = replace(job, rejects=self._rejects, stats=None), self._status

        async def attempt() -> Stats | None:
            return await publish(plan(job), load_rows, pool=self._pool) if Stamp.of(path) == stamp else None

        try:
            if not (stats := await status.persist(attempt, may_pass)):
                return
        except StreamerError as error:
            self._failed[path], status.problem = stamp, None
            cause = str(error).replace(
                display_name(self._rejects), display_name(self._committer.rejects_path)
            )
            log.error("set aside %s, until it changes: %s", display_name(path), cause)
            if isinstance(error, RejectedError):
                await self._pass_on_rejects(now)
            return
        log.info(
            "loaded %s: %d rows written, %d rejected",
            display_name(path),
            stats.written,
            stats.read - stats.written,
        )
        status.add_run(stats)
        await self._pass_on_rejects(now)
        self._record(path, stamp)

    async def _pass_on_rejects(self, now: float) -> None:
        """All but the last 16 MiB are committed here; those go with the record of the load."""
        if os.path.exists(self._rejects):
            with open(self._rejects, "rb") as file:
                while lines := file.readlines(16 << 20):
                    await self._committer.commit(now)
                    self._committer.add_rejects(b"".join(lines))
            os.unlink(self._rejects)

    def _record(self, path: str, stamp: Stamp) -> None:
        self._done[path] = stamp
        self._state.stage(
            "INSERT OR REPLACE INTO loaded VALUES (?, ?)",
            [(os.fsencode(path), msgspec.msgpack.encode(stamp))],
        )
