"""Keeping tracks on their files.

A file continues a known track when it starts with the bytes that the track has consumed, and the
track's own file has shrunk or gone. Neither names nor inodes are trusted without the content.
"""

import logging
import os
import resource
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache

from streamer.job import Job
from streamer.sources.discovery import OwnFiles
from streamer.sources.tail.arrivals import Arrivals
from streamer.sources.tail.content import UNREADABLE, Content, ContentOpener, FoundFile, Stamp
from streamer.sources.tail.followed import Checkpoint, FollowedFile, TailChunk
from streamer.sources.tail.watch import Watcher, earlier_names, names_in

log = logging.getLogger(__name__)

SURVEY_SHARE = 0.008  # of a core, which sets how often all files are looked at
_LONGEST_SURVEY_GAP = 5.0


class Tailer:
    """Call `poll`, then `peek` and `advance`, and save `changed` and `dropped` with what was read."""

    def __init__(
        self, job: Job, own: OwnFiles, marks: Iterable[Checkpoint], next_id: int, began_ns: int, now: float
    ) -> None:
        self.tracks = {mark.id: FollowedFile(mark, now) for mark in marks}
        self.next_id = next_id
        self.changed: set[FollowedFile] = set()
        self.lost_bytes = 0
        self.surveyed_at = now
        self.is_unsure = True  # There may be input that no track stands for yet.
        self.has_ended = False
        self._job = job
        self._watcher = Watcher(job, own)
        self._began_ns = began_ns
        self._next_survey = now
        self._was_stopped = set(self.tracks)
        self._opener = ContentOpener(job)
        self._arrivals = Arrivals(job, self._opener)
        self._open: dict[FollowedFile, Content] = {}  # least recently used first
        self._most_open = max(2, min(128, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8))
        # Those that are not idle, or have bytes left.
        self.active = {track for track in self.tracks.values() if track.mark.offset < track.mark.size}

    @property
    def set_aside(self) -> int:
        return self._arrivals.set_aside + sum(bool(t.problem) for t in self.tracks.values())

    def poll(self, now: float, skips_all: bool = False) -> None:
        """Looks at the open files, and from time to time at all."""
        if not self.is_unsure and now < self._next_survey:
            for track in list(self._open):
                stamp = Stamp.of(track.path)
                self.is_unsure |= not track.is_final and not (
                    stamp and self._follow(track, track.path, stamp, now)
                )
            if not self.is_unsure:
                return
        began = time.thread_time()
        self._survey(now, skips_all)
        self.surveyed_at = now
        self._next_survey = now + min(_LONGEST_SURVEY_GAP, (time.thread_time() - began) / SURVEY_SHARE)

    def is_due(self, track: FollowedFile, now: float) -> bool:
        """Whether `peek` may have something."""
        has_bytes = track.mark.offset < track.mark.size and not (track.problem or track.is_missing)
        return has_bytes and (track.is_behind or self.may_end(track, now))

    def peek(self, track: FollowedFile, size: int, now: float) -> TailChunk | None:
        mark = track.mark
        self.changed.add(track)
        if mark.gone_at is not None:
            return TailChunk(track, mark.line, mark.rest, is_last=True) if mark.rest else None
        try:
            return track.peek(self._content(track), size, self.may_end(track, now))
        except UNREADABLE as error:
            self._trouble(track, error)
            return None

    def head(self, track: FollowedFile, size: int) -> bytes:
        try:
            with (
                self._reopen(track) if track.mark.is_packed else nullcontext(self._content(track)) as content
            ):
                data = content.read(0, min(size, track.mark.size))
                return data if track.is_intact(content) else b""
        except UNREADABLE as error:
            self._trouble(track, error)
            return b""

    def forget(self, before: float) -> list[int]:
        """Drops the tracks that had gone by then."""
        old = [
            t.mark.id for t in self.tracks.values() if t.mark.gone_at is not None and t.mark.gone_at < before
        ]
        for id in old:
            self.changed.discard(track := self.tracks.pop(id))
            self.active.discard(track)
        return old

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
        self._opener.close()

    def may_end(self, track: FollowedFile, now: float) -> bool:
        """Whether a last line with no line end is all there will be. A rotated file gets less time."""
        job, mark = self._job, track.mark
        patience = job.expire if mark.path == mark.origin else min(job.wait, job.expire)
        return track.is_final or mark.gone_at is not None or self.surveyed_at - track.active_at >= patience

    def _survey(self, now: float, skips_all: bool) -> None:
        live = [track for track in self.tracks.values() if track.mark.gone_at is None]
        files = self._watcher.files(self.is_unsure)
        self.is_unsure = False
        found: dict[tuple[int, int], tuple[str, Stamp]] = {}
        for path in files:
            if stamp := Stamp.of(path):
                found.setdefault(stamp[:2], (path, stamp))
        owned, adrift, files_in = set(), [], cache(_files_in)
        for track in live:
            inode = track.mark.stamp[:2]
            if inode not in found and (stamp := Stamp.of(track.path)) and stamp[:2] == inode:
                found[inode] = track.path, stamp
            place = found.get(inode) or files_in(os.path.dirname(track.path)).get(inode)
            if place and self._follow(track, *place, now):
                owned.add(inode)
            else:
                adrift.append(track)
        sights = self._arrivals.look(
            (place for inode, place in found.items() if inode not in owned and place[0] in files), now
        )
        self.is_unsure |= self._arrivals.has_unseen
        if sights:
            self._place(sights, adrift, files, now, skips_all)
        for track in adrift:
            self._drift(track, now)
        self._was_stopped &= {track.mark.id for track in adrift}
        for track in list(self.active):
            is_drained = track.mark.offset >= track.mark.size
            if not track.is_behind and (
                now - track.active_at >= self._job.wait or (track.is_final and is_drained)
            ):
                self._release(track)
                if is_drained:
                    self.active.remove(track)
        if not any(track.mark.member is not None and track.is_behind for track in self.active):
            self._opener.close()

    def _follow(self, track: FollowedFile, path: str, stamp: Stamp, now: float) -> bool:
        if track.is_current(path, stamp):
            return True
        try:
            if track not in self._open:
                self._hold(track, self._reopen(track, path))
            is_ours = stamp[:2] == track.mark.stamp[:2] and track.follow(path, self._open[track], now)
        except PermissionError as error:
            self._trouble(track, error)
            return True
        except UNREADABLE:
            return False
        if is_ours:
            self.changed.add(track)
            self.active.add(track)
        return is_ours

    def _place(
        self,
        sights: list[FoundFile],
        adrift: list[FollowedFile],
        files: dict[str, bool],
        now: float,
        skips_all: bool,
    ) -> None:
        """Gives each sight to the track that it continues, or to a new one."""
        homeless = {*adrift, *(track for track in self.tracks.values() if track.mark.gone_at is not None)}
        by_name: dict[str, set[FollowedFile]] = {}
        for track in self.tracks.values():
            for path in (track.mark.origin, track.mark.path):
                by_name.setdefault(os.path.basename(os.fsdecode(path)), set()).add(track)
        for sight in sorted(sights, key=_originals_first):
            name = os.path.basename(sight.path)
            relatives = [
                t for earlier in earlier_names(name) for t in by_name.get(earlier, ()) if t.may_be(sight)
            ]
            try:
                heir, is_read = _find_heir(self._opener, sight, homeless, relatives)
            except UNREADABLE:
                self.is_unsure = True
                continue
            if heir:
                homeless.remove(heir)
                with suppress(ValueError):
                    adrift.remove(heir)
                self._release(heir)
            elif not is_read and any(
                self._is_being_copied(t, sight, now) for t in relatives if t not in homeless
            ):
                continue
            track = heir or self._new_track(sight, now)
            track.move(sight, now)
            by_name.setdefault(name, set()).add(track)
            self.changed.add(track)
            self.active.add(track)
            if len(self._open) < self._most_open:  # so that it can be read even if it is deleted
                with suppress(*UNREADABLE):
                    self._content(track)
            is_history = not files.get(sight.path) and sight.stamp.modified < self._began_ns
            if not heir and (skips_all or is_read or is_history):
                self._skip(track, now, may_end=is_read or is_history)

    def _skip(self, track: FollowedFile, now: float, may_end: bool) -> None:
        """It is read all the same, to know the file again and to number its later lines."""
        with suppress(*UNREADABLE):
            while piece := track.peek(self._content(track), 1 << 20, may_end or track.is_final):
                track.advance(piece, now)

    def _is_being_copied(self, track: FollowedFile, sight: FoundFile, now: float) -> bool:
        """Whether rotation may be about to truncate or remove a file that this is a copy of."""
        if (
            now - self._arrivals.unchanged_since(sight) >= max(self._job.settle, 1)
            or sight.member is not None
        ):
            return False
        try:
            with self._reopen(track) as original:
                is_copy = original.read(sight.size - len(sight.last), len(sight.last)) == sight.last
                if track.is_intact(original):
                    return is_copy
        except UNREADABLE:
            pass
        self.is_unsure = True  # It has just happened.
        return True

    def _new_track(self, sight: FoundFile, now: float) -> FollowedFile:
        path = os.fsencode(sight.path)
        mark = Checkpoint(self.next_id, path, path, sight.member, sight.stamp, sight.size, sight.head)
        self.next_id += 1
        track = self.tracks[mark.id] = FollowedFile(mark, now)
        return track

    def _drift(self, track: FollowedFile, now: float) -> None:
        """Deals with a track whose file has shrunk or gone, and that nothing continues."""
        mark, content = track.mark, self._open.get(track)
        if content and track.follow(track.path, content, now) and mark.offset < mark.size:
            track.is_final |= now - track.active_at >= min(self._job.wait, 1)
            return  # It was deleted, and we still have it open.
        # A rename can slip past one survey, and an archive that is still arriving may continue it.
        if not track.is_missing or (self._arrivals.has_unseen and now - track.active_at < self._job.settle):
            track.is_missing = self.is_unsure = True
            return
        self._release(track)
        if lost := mark.size - mark.offset - len(mark.rest):
            self.lost_bytes += lost
            log.error("%s was truncated or removed with at least %d bytes unread", track.name, lost)
        elif mark.id in self._was_stopped and not track.mark.is_packed:
            log.warning(
                "%s was truncated or removed while we were stopped; lines added meanwhile are lost",
                track.name,
            )
        mark.gone_at, mark.size, track.is_missing = now, mark.offset + len(mark.rest), False
        self.changed.add(track)
        self.active.add(track)

    def _reopen(self, track: FollowedFile, path: str | None = None) -> Content:
        return self._opener.open(path or track.path, track.mark.member, track.mark.is_packed)

    def _content(self, track: FollowedFile) -> Content:
        content = self._open.pop(track, None) or self._reopen(track)
        self._hold(track, content)
        return content

    def _hold(self, track: FollowedFile, content: Content) -> None:
        if len(self._open) >= self._most_open:  # A deleted file could not be opened again.
            self._release(next((t for t in self._open if os.path.exists(t.path)), next(iter(self._open))))
        self._open[track] = content

    def _release(self, track: FollowedFile) -> None:
        if content := self._open.pop(track, None):
            content.close()

    def _trouble(self, track: FollowedFile, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            track.distrust()
            self.is_unsure = True
        else:
            track.put_aside(str(error))


def _files_in(folder: str) -> dict[tuple[int, int], tuple[str, Stamp]]:
    """By inode, whatever their names."""
    paths = (os.path.join(folder, name) for name in names_in(folder))
    return {stamp[:2]: (path, stamp) for path in paths if (stamp := Stamp.of(path))}


def _find_heir(
    opener: ContentOpener, sight: FoundFile, homeless: Iterable[FollowedFile], relatives: list[FollowedFile]
) -> tuple[FollowedFile | None, bool]:
    """The track that goes on in this content or, with none, whether a track has already read all of it."""
    if not (likely := [track for track in homeless if track.may_be(sight)]):
        return None, False
    likely.sort(key=lambda track: (-track.mark.offset, track.mark.id))
    with opener.open(sight.path, sight.member, sight.is_packed) as content:
        if content.stamp[:2] != sight.stamp[:2]:
            raise FileNotFoundError(sight.path)
        if heir := next((track for track in likely if track.continues_in(sight, content)), None):
            return heir, False
        return None, any(track.has_consumed(sight, content) for track in likely if track in relatives)


def _originals_first(sight: FoundFile) -> tuple[bool, int, str]:
    return bool(earlier_names(os.path.basename(sight.path))), len(sight.path), sight.path
