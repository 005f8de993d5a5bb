"""Keeping tracks on their files.

A file continues a known track when it starts with the bytes that the track has consumed, and the
track's own file has shrunk or gone. Neither names nor inodes are trusted without the content.
"""

import logging
import os
import resource
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from typing import NamedTuple

from streamer.job import Job
from streamer.names import display_name
from streamer.outputs import OwnFiles
from streamer.sources.opening import is_wanted_member
from streamer.sources.tail.content import UNREADABLE, Content, Sight, Stamp, is_packed
from streamer.sources.tail.track import Mark, Piece, Track
from streamer.sources.tail.watch import Watcher, earlier_names, names_in
from streamer.sources.zip import member_name

log = logging.getLogger(__name__)

SURVEY_SHARE = 0.008  # of a core, which sets how often all files are looked at
_LONGEST_SURVEY_GAP = 5.0


class _Waiting(NamedTuple):
    stamp: Stamp
    since: float
    sights: list[Sight] | None = None
    is_reported: bool = False


class Tailer:
    """Call `poll`, then `peek` and `advance`, and save `changed` and `dropped` with what was read."""

    def __init__(
        self, job: Job, own: OwnFiles, marks: Iterable[Mark], next_id: int, began_ns: int, now: float
    ) -> None:
        self.tracks = {mark.id: Track(mark, now) for mark in marks}
        self.next_id = next_id
        self.changed: set[Track] = set()
        self.lost_bytes = 0
        self.surveyed_at = now
        self.is_unsure = True  # There may be input that no track stands for yet.
        self.has_ended = False
        self._job = job
        self._watcher = Watcher(job, own)
        self._began_ns = began_ns
        self._next_survey = now
        self._was_stopped = set(self.tracks)
        self._waiting: dict[tuple[int, int], _Waiting] = {}
        self._open: dict[Track, Content] = {}  # least recently used first
        self._most_open = max(2, min(128, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8))
        # Those that are not idle, or have bytes left.
        self.active = {track for track in self.tracks.values() if track.mark.offset < track.mark.size}

    @property
    def set_aside(self) -> int:
        return sum(w.is_reported for w in self._waiting.values()) + sum(
            bool(t.problem) for t in self.tracks.values()
        )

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

    def is_due(self, track: Track, now: float) -> bool:
        """Whether `peek` may have something."""
        has_bytes = track.mark.offset < track.mark.size and not (track.problem or track.is_missing)
        return has_bytes and (track.is_behind or self._may_end(track, now))

    def peek(self, track: Track, size: int, now: float) -> Piece | None:
        mark = track.mark
        self.changed.add(track)
        if mark.gone_at is not None:
            return Piece(track, mark.line, mark.rest, is_last=True) if mark.rest else None
        try:
            return track.peek(self._content(track), size, self._may_end(track, now))
        except UNREADABLE as error:
            self._trouble(track, error)
            return None

    def head(self, track: Track, size: int) -> bytes:
        try:
            with (
                Content(track.path, track.mark.member)
                if is_packed(track.path)
                else nullcontext(self._content(track)) as content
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

    def _may_end(self, track: Track, now: float) -> bool:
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
        owned, adrift = set(), []
        for track in live:
            place = found.get(track.mark.stamp[:2]) or _beside(track)
            if place and self._follow(track, *place, now):
                owned.add(place[1][:2])
            else:
                adrift.append(track)
        unowned = {inode: place for inode, place in found.items() if inode not in owned and place[1].size}
        self._waiting = {inode: waiting for inode, waiting in self._waiting.items() if inode in unowned}
        sights = [sight for place in unowned.values() for sight in self._look(*place, now)]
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

    def _follow(self, track: Track, path: str, stamp: Stamp, now: float) -> bool:
        if track.is_current(path, stamp):
            return True
        try:
            if track not in self._open:
                self._hold(track, Content(path, track.mark.member))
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

    def _look(self, path: str, stamp: Stamp, now: float) -> list[Sight]:
        """What an unowned file holds, once it is complete."""
        waiting = self._waiting.get(stamp[:2])
        if not waiting or waiting.stamp != stamp:
            waiting = self._waiting[stamp[:2]] = _Waiting(stamp, now)
            if is_packed(path) and abs(time.time_ns() - stamp.modified) < 1e9:  # It may still be arriving.
                self.is_unsure = True
                return []
        if waiting.sights is None or (
            not waiting.sights and not waiting.is_reported and now - waiting.since >= self._job.settle
        ):
            try:
                waiting = waiting._replace(
                    sights=[Sight.of(path, member, stamp) for member in self._members(path)]
                )
            except FileNotFoundError:
                self.is_unsure = True
                return []
            except UNREADABLE as error:
                is_settled = now - waiting.since >= self._job.settle or isinstance(error, PermissionError)
                if is_settled:
                    log.error("set aside %s, until it changes: %s", display_name(path), error)
                waiting = waiting._replace(sights=[], is_reported=is_settled)
            self._waiting[stamp[:2]] = waiting
        return [sight._replace(path=path) for sight in waiting.sights or () if sight.size]

    def _members(self, path: str) -> list[str | None]:
        if not path.lower().endswith(".zip"):
            return [None]
        with zipfile.ZipFile(path) as archive:
            names = [
                name for name in map(member_name, archive.infolist()) if is_wanted_member(self._job, name)
            ]
        if not names:
            raise ValueError("it has no members to read")
        return list(names)

    def _place(
        self, sights: list[Sight], adrift: list[Track], files: dict[str, bool], now: float, skips_all: bool
    ) -> None:
        """Gives each sight to the track that it continues, or to a new one."""
        homeless = {*adrift, *(track for track in self.tracks.values() if track.mark.gone_at is not None)}
        by_name: dict[str, set[Track]] = {}
        for track in self.tracks.values():
            for path in (track.mark.origin, track.mark.path):
                by_name.setdefault(os.path.basename(os.fsdecode(path)), set()).add(track)
        # An original comes before its copy.
        for sight in sorted(
            sights, key=lambda s: (bool(earlier_names(os.path.basename(s.path))), len(s.path), s.path)
        ):
            name = os.path.basename(sight.path)
            relatives = [
                t for earlier in earlier_names(name) for t in by_name.get(earlier, ()) if t.may_be(sight)
            ]
            heirs = sorted(
                (t for t in homeless if t.may_be(sight)), key=lambda t: (-t.mark.offset, t.mark.id)
            )
            try:
                with Content(sight.path, sight.member) if heirs else nullcontext() as content:
                    if content and content.stamp[:2] != sight.stamp[:2]:
                        raise FileNotFoundError(sight.path)
                    heir = content and next((t for t in heirs if t.continues_in(sight, content)), None)
                    is_read = bool(
                        content
                        and not heir
                        and any(t.has_consumed(sight, content) for t in heirs if t in relatives)
                    )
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
            while (
                not heir
                and (skips_all or is_read or is_history)
                and (piece := self.peek(track, 1 << 20, now))
            ):
                track.advance(piece, now)
            if is_read or (is_history and not heir):
                self._skip_rest(track, now)

    def _skip_rest(self, track: Track, now: float) -> None:
        with suppress(*UNREADABLE):
            if piece := track.peek(self._content(track), 1 << 20, may_end=True):
                track.advance(piece, now)

    def _is_being_copied(self, track: Track, sight: Sight, now: float) -> bool:
        """Whether rotation may be about to truncate or remove a file that this is a copy of."""
        if now - self._waiting[sight.stamp[:2]].since >= max(self._job.settle, 1) or sight.member is not None:
            return False
        try:
            with Content(track.path, track.mark.member) as original:
                is_copy = original.read(sight.size - len(sight.last), len(sight.last)) == sight.last
                if track.is_intact(original):
                    return is_copy
        except UNREADABLE:
            pass
        self.is_unsure = True  # It has just happened.
        return True

    def _new_track(self, sight: Sight, now: float) -> Track:
        path = os.fsencode(sight.path)
        mark = Mark(self.next_id, path, path, sight.member, sight.stamp, sight.size, sight.head)
        self.next_id += 1
        track = self.tracks[mark.id] = Track(mark, now)
        return track

    def _drift(self, track: Track, now: float) -> None:
        """Deals with a track whose file has shrunk or gone, and that nothing continues."""
        mark, content = track.mark, self._open.get(track)
        if content and track.follow(track.path, content, now) and mark.offset < mark.size:
            track.is_final |= now - track.active_at >= min(self._job.wait, 1)
            return  # It was deleted, and we still have it open.
        # A rename can slip past one survey, and an archive that is still arriving may continue it.
        if not track.is_missing or (self._awaits_archive() and now - track.active_at < self._job.settle):
            track.is_missing = self.is_unsure = True
            return
        self._release(track)
        if lost := mark.size - mark.offset - len(mark.rest):
            self.lost_bytes += lost
            log.error("%s was truncated or removed with at least %d bytes unread", track.name, lost)
        elif mark.id in self._was_stopped and not is_packed(track.path):
            log.warning(
                "%s was truncated or removed while we were stopped; lines added meanwhile are lost",
                track.name,
            )
        mark.gone_at, mark.size, track.is_missing = now, mark.offset + len(mark.rest), False
        self.changed.add(track)
        self.active.add(track)

    def _awaits_archive(self) -> bool:
        return any(waiting.sights is None for waiting in self._waiting.values())

    def _content(self, track: Track) -> Content:
        content = self._open.pop(track, None) or Content(track.path, track.mark.member)
        self._hold(track, content)
        return content

    def _hold(self, track: Track, content: Content) -> None:
        if len(self._open) >= self._most_open:  # A deleted file could not be opened again.
            self._release(next((t for t in self._open if os.path.exists(t.path)), next(iter(self._open))))
        self._open[track] = content

    def _release(self, track: Track) -> None:
        if content := self._open.pop(track, None):
            content.close()

    def _trouble(self, track: Track, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            track.distrust()
            self.is_unsure = True
        else:
            track.put_aside(str(error))


def _beside(track: Track) -> tuple[str, Stamp] | None:
    """A track's file under any name in its folder."""

    def candidates() -> Iterator[str]:
        yield track.path
        folder = os.path.dirname(track.path)
        yield from (os.path.join(folder, name) for name in names_in(folder))

    stamps = ((path, Stamp.of(path)) for path in candidates())
    return next(
        ((path, stamp) for path, stamp in stamps if stamp and stamp[:2] == track.mark.stamp[:2]), None
    )
