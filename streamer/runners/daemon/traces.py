"""Following logs."""

import logging
import math
from collections.abc import AsyncIterator
from functools import partial
from statistics import median_low

import msgspec
from anyio import to_thread

from streamer.engine.extraction import Scanned, scan
from streamer.engine.fragments import Fragment, Fragments, decode_fragments, find_fragments, lines_of
from streamer.engine.hash_partition import reject_too_many
from streamer.engine.pool import PoolCall
from streamer.engine.records import (
    MAX_GROUP_RECORDS,
    Extract,
    Reject,
    original,
    reject_text,
)
from streamer.job import TracesJob
from streamer.logs.detection import Detection, LogReaders
from streamer.outputs.trace_encoding import EncodedTraces, TraceEncoding
from streamer.runners.daemon.follower import Follower
from streamer.runners.daemon.open_traces import OpenTraces
from streamer.sources.tail.followed import FollowedFile, TailChunk
from streamer.traces.linking import trace_format

log = logging.getLogger(__name__)

_SMALL_BYTES = 64 << 10  # An input with less than this to read never waits for its turn.
_MOST_PIECES = 500
_OPEN_PER_BUFFERED = 5
_WARNING_SECONDS = 60


class TraceFollower(Follower):
    job: TracesJob

    async def start(self) -> None:
        await super().start()
        destination = self.committer.destination
        self._readers = LogReaders(self.job)
        self._format = trace_format()
        self._groups = OpenTraces(self.job, self.state)
        encoder = await destination.trace_encoder(self.committer.output)
        self._encoding = TraceEncoding(encoder, destination.may_refuse, self.status.progress.wants_records)
        self._paused_at: float | None = None
        self._warned_at = -math.inf
        self.status.open_traces = len(self._groups)

    @property
    def has_ended(self) -> bool:
        return super().has_ended and not len(self._groups)

    def needs_names_since(self, now: float) -> float:
        return self._groups.oldest_since(now)

    async def process(self, due: list[FollowedFile], now: float) -> bool:
        tailer = self.tailer
        chunks = await to_thread.run_sync(self._read, due, now) if due and not self._must_pause(now) else []
        async for chunk, (found, _, rejects, _) in self.pool.map(self._parsings(chunks)):
            self.reject(rejects, found.good)
            chunk.followed.note_times(found.recent_ends)
            self._reject_late(self._groups.add(decode_fragments(found.encoded), now), chunk.followed, now)

        is_behind = tailer.is_unsure or any(followed.is_behind for followed in tailer.active)
        quiet_until = None if is_behind else math.inf if tailer.has_ended else tailer.surveyed_at
        closing = self._groups.take_due(self._clock(), quiet_until, now)
        async for _, encoded in self.pool.map(self._encodings(closing)):
            self.committer.write_traces(encoded)
        self._groups.save()
        self.status.open_traces = self.status.progress.buffered = len(self._groups)
        return (bool(chunks) and is_behind) or len(closing) > 5000 or tailer.has_ended

    def _holding_back(self) -> list[FollowedFile]:
        """The inputs that are not idle, but for those that have shown no span so far."""
        since = self.tailer.surveyed_at - self.job.wait
        return [t for t in self.tailer.active if t.is_behind or (t.active_at > since and t.checkpoint.recent)]

    def _clock(self) -> int | None:
        clocks = [followed.clock for followed in self._holding_back()]
        return None if self.tailer.is_unsure or None in clocks else min(filter(None, clocks), default=None)

    def _must_pause(self, now: float) -> bool:
        """An input at its end keeps all later traces open until it is idle. Past a point, we wait for that."""
        if len(self._groups) <= _OPEN_PER_BUFFERED * max(self.job.buffer_size, 100_000):
            self._paused_at = None
            return False
        self._paused_at = now if self._paused_at is None else self._paused_at
        return now - self._paused_at <= self.job.wait and not all(t.is_behind for t in self._holding_back())

    def _read(self, due: list[FollowedFile], now: float) -> list[tuple[TailChunk, Extract | None]]:
        """Reads first what is furthest behind in its own time, so that a backlog's files join up."""
        clocks = {followed: -math.inf if (clock := followed.clock) is None else clock for followed in due}
        horizon = min(clocks.values()) + self.job.wait * 1e6
        chosen = [
            t for t in due if clocks[t] <= horizon or t.checkpoint.size - t.checkpoint.offset < _SMALL_BYTES
        ]
        chosen.sort(key=lambda followed: (clocks[followed], followed.checkpoint.id))
        chunks: list[tuple[TailChunk, Extract | None]] = []
        room = max(self.pool.window - 1, 2) * self.job.chunk_size
        while chosen and room > 0 and len(chunks) < _MOST_PIECES:
            followed = chosen.pop(0)
            if chunk := self.tailer.peek(followed, self.job.chunk_size, now):
                chunk, extract = self._choose_format(chunk)
                followed.advance(chunk, now)
                chunks.append((chunk, extract))
                room -= len(chunk.data)
                if followed.is_behind and (
                    len(due) == 1 or followed.checkpoint.size - followed.checkpoint.offset < _SMALL_BYTES
                ):
                    chosen.append(followed)
        return chunks

    def _choose_format(self, chunk: TailChunk) -> tuple[TailChunk, Extract | None]:
        """As many of the chunk's lines as one format reads, and what reads them."""
        if chunk.too_long:
            return chunk, None
        checkpoint = chunk.followed.checkpoint
        detector = self._readers.detector(
            self.state.decode(checkpoint.note, Detection) if checkpoint.note else None
        )
        extract, size = detector.choose(chunk.data)
        if not self._readers.given:
            checkpoint.note = msgspec.msgpack.encode(detector.detection)
        return chunk._replace(data=chunk.data[:size]), extract

    async def _parsings(
        self, chunks: list[tuple[TailChunk, Extract | None]]
    ) -> AsyncIterator[tuple[TailChunk, PoolCall[Scanned[Fragments]]]]:
        find = partial(find_fragments, self._format)
        for chunk, extract in chunks:
            if chunk.too_long:
                self.reject_too_long(chunk)
            else:
                yield chunk, PoolCall(scan, extract, self.lines_of(chunk), find, size=len(chunk.data))

    async def _encodings(
        self, groups: list[list[Fragment]]
    ) -> AsyncIterator[tuple[None, PoolCall[EncodedTraces]]]:
        fragments: list[Fragment] = []
        size = 0
        for group in groups:
            if (
                len(group) > 1
            ):  # Of two identical spans, the one in the earlier file stays, as in a one-shot run.
                group.sort(key=Fragment.first_place)
            if sum([len(fragment.places) for fragment in group]) > 8 * MAX_GROUP_RECORDS:
                self.committer.reject(reject_too_many(lines_of(group)).rejects)
            else:
                fragments += group
                size += len(group[0].data) * len(group)
            if fragments and (size >= self.job.chunk_size or group is groups[-1]):
                yield None, PoolCall(self._encoding.encode, lines_of(fragments), size=size)
                fragments, size = [], 0

    def _reject_late(self, late: list[Fragment], followed: FollowedFile, now: float) -> None:
        if not late:
            return
        data, places = lines_of(late)
        message = "its trace was already closed; a longer --wait keeps traces open for it"
        self.committer.reject(
            [
                Reject(p, "late", message, reject_text(original(t)))
                for p, t in zip(places, data.splitlines(), strict=True)
            ]
        )
        if now - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = now
            clocks = [clock for other in self.tailer.active if (clock := other.clock) is not None]
            lag = (max(clocks, default=0) - median_low(fragment.last_end for fragment in late)) / 1e6
            wait = math.ceil(max(2 * self.job.wait, min(1.5 * lag, self.job.expire)))
            log.warning(
                "%s has lines that came after their trace was written; try --wait %ds", followed.name, wait
            )
