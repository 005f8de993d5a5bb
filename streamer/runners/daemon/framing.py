"""Taking from a followed log only records that no later line can add to."""

import math
from contextlib import suppress

import msgspec

from streamer.engine.lines import last_line_end
from streamer.engine.records import Extract, terminated
from streamer.job import TracesJob
from streamer.logs.detection import Detection, FormatDetector, LogReaders
from streamer.runners.daemon.state import State
from streamer.sources.tail.followed import FollowedFile, TailChunk
from streamer.sources.tail.stdin import StdinTailer
from streamer.sources.tail.tailer import Tailer

_LONGEST_HOLD = 5.0
_QUIET, _IDLE = 1, 2


class Framer:
    """What it leaves stays unread in its file, so it is there after a restart.

    A file's last record waits until the file is *quiet*, for a stack trace. Lines that show no format yet wait
    until it is *idle*. Pieces of a line wait as a line with no end does.
    """

    def __init__(self, job: TracesJob, state: State, tailer: Tailer | StdinTailer) -> None:
        self.held_since = math.inf  # of the oldest record that waits for its file to be quiet
        self._job, self._state, self._tailer = job, state, tailer
        self._readers = LogReaders(job)
        self._tried: dict[FollowedFile, tuple[int, int]] = {}  # at which size, and how still it then was
        self._due: dict[FollowedFile, int] = {}

    def overdue(self, now: float) -> list[FollowedFile]:
        """The files whose held lines are worth another look."""
        tried, self._tried, self._due, self.held_since = self._tried, {}, {}, math.inf
        for own in self._tailer.active:
            if not own.unread or own.is_behind or own.problem or own.is_missing:
                continue
            quiet = math.inf if own.checkpoint.gone_at is not None else now - own.active_at
            stillness = (
                _IDLE
                if quiet >= self._job.wait
                else _QUIET * (quiet >= min(self._job.wait / 2, _LONGEST_HOLD))
            )
            self._tried[own] = own.checkpoint.size, stillness
            if not stillness:
                self.held_since = min(self.held_since, own.active_at)
            elif self._tried[own] != tried.get(own):
                own.look_again()
                self._due[own] = stillness
        return list(self._due)

    def take(self, followed: FollowedFile, size: int, now: float) -> tuple[TailChunk, Extract | None] | None:
        """Consumes the next records. With no Extract, the chunk is a reject."""
        checkpoint = followed.checkpoint
        stillness = self._due.pop(followed, 0)
        is_trial = bool(stillness) and checkpoint.gone_at is None and not self._tailer.may_end(followed, now)
        if not (
            chunk := self._tailer.peek(followed, max(size, followed.unread * bool(stillness)), now, is_trial)
        ):
            return None
        if chunk.reject and not (is_trial and chunk.fault):
            followed.advance(chunk)
            return chunk, None
        data = b"" if chunk.reject else _without_cut_line(chunk.data) if is_trial else chunk.data
        detector = self.detector(followed)
        is_last = (chunk.is_last and not is_trial) or checkpoint.gone_at is not None
        is_quiet = stillness >= (_QUIET if detector.detection.format else _IDLE)
        extract, whole = detector.choose(terminated(data), is_last, is_quiet) if data else (None, 0)
        checkpoint.note = msgspec.msgpack.encode(detector.detection)
        if not whole:
            followed.advance(chunk, lines=0)
            return None
        followed.advance(chunk := chunk._replace(data=data[:whole]))
        return chunk, extract

    def detector(self, followed: FollowedFile) -> FormatDetector:
        own = followed.checkpoint
        detection = self._state.decode(own.note, Detection) if own.note else None
        return self._readers.detector(followed.name, own.stamp.modified / 1e9, detection)


def _without_cut_line(data: bytes) -> bytes:
    """A last line needs no line end if it is the end of some JSON."""
    last = data[(stop := last_line_end(data, len(data))) :]
    with suppress(ValueError, RecursionError):
        if last.rstrip() in (b"}", b"]", b"}]") or (
            last.startswith((b"{", b"[")) and msgspec.json.decode(last, type=msgspec.Raw)
        ):
            return data
    return data[:stop]
