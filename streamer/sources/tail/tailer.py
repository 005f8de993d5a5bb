"""Keeping up with files as they grow, rotate and vanish.

A file continues a followed one when it starts with the bytes consumed from that, and that has
shrunk or gone. Neither names nor inodes are trusted without the content.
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
    """Call `poll`, then `peek` and `advance`, and save `changed` with what was read."""

    def __init__(
        self,
        job: Job,
        own: OwnFiles,
        checkpoints: Iterable[Checkpoint],
        next_id: int,
        began_ns: int,
        now: float,
    ) -> None:
        self.followed_files = {checkpoint.id: FollowedFile(checkpoint, now) for checkpoint in checkpoints}
        self.next_id = next_id
        self.changed: set[FollowedFile] = set()
        self.lost_bytes = 0
        self.surveyed_at = now
        self.is_unsure = True  # There may be input that is not followed yet.
        self.has_ended = False
        self._job = job
        self._watcher = Watcher(job, own)
        self._began_ns = began_ns
        self._next_survey = now
        self._was_stopped = set(self.followed_files)
        self._opener = ContentOpener(job)
        self._arrivals = Arrivals(job, self._opener)
        self._open: dict[FollowedFile, Content] = {}  # least recently used first
        self._most_open = max(2, min(128, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8))
        # Those that are not idle, or have bytes left.
        self.active = {
            followed
            for followed in self.followed_files.values()
            if followed.checkpoint.offset < followed.checkpoint.size
        }

    @property
    def set_aside(self) -> int:
        return self._arrivals.set_aside + sum(bool(t.problem) for t in self.followed_files.values())

    def poll(self, now: float, skips_all: bool = False) -> None:
        """Looks at the open files, and from time to time at all."""
        if not self.is_unsure and now < self._next_survey:
            for followed in list(self._open):
                stamp = Stamp.of(followed.path)
                self.is_unsure |= not followed.is_final and not (
                    stamp and self._follow(followed, followed.path, stamp, now)
                )
            if not self.is_unsure:
                return
        began = time.thread_time()
        self._survey(now, skips_all)
        self.surveyed_at = now
        self._next_survey = now + min(_LONGEST_SURVEY_GAP, (time.thread_time() - began) / SURVEY_SHARE)

    def is_due(self, followed: FollowedFile, now: float) -> bool:
        """Whether `peek` may have something."""
        has_bytes = followed.checkpoint.offset < followed.checkpoint.size and not (
            followed.problem or followed.is_missing
        )
        return has_bytes and (followed.is_behind or self.may_end(followed, now))

    def peek(self, followed: FollowedFile, size: int, now: float) -> TailChunk | None:
        checkpoint = followed.checkpoint
        self.changed.add(followed)
        if checkpoint.gone_at is not None:
            return (
                TailChunk(followed, checkpoint.line, checkpoint.rest, is_last=True)
                if checkpoint.rest
                else None
            )
        try:
            return followed.peek(self._content(followed), size, self.may_end(followed, now))
        except UNREADABLE as error:
            self._trouble(followed, error)
            return None

    def head(self, followed: FollowedFile, size: int) -> bytes:
        try:
            with (
                self._reopen(followed)
                if followed.checkpoint.is_packed
                else nullcontext(self._content(followed)) as content
            ):
                data = content.read(0, min(size, followed.checkpoint.size))
                return data if followed.is_intact(content) else b""
        except UNREADABLE as error:
            self._trouble(followed, error)
            return b""

    def forget(self, before: float) -> list[int]:
        """Forgets the files that had gone by then."""
        old = [
            t.checkpoint.id
            for t in self.followed_files.values()
            if t.checkpoint.gone_at is not None and t.checkpoint.gone_at < before
        ]
        for id in old:
            self.changed.discard(followed := self.followed_files.pop(id))
            self.active.discard(followed)
        return old

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
        self._opener.close()

    def may_end(self, followed: FollowedFile, now: float) -> bool:
        """Whether a last line with no line end is all there will be. A rotated file gets less time."""
        job, checkpoint = self._job, followed.checkpoint
        patience = job.expire if checkpoint.path == checkpoint.origin else min(job.wait, job.expire)
        return (
            followed.is_final
            or checkpoint.gone_at is not None
            or self.surveyed_at - followed.active_at >= patience
        )

    def _survey(self, now: float, skips_all: bool) -> None:
        live = [followed for followed in self.followed_files.values() if followed.checkpoint.gone_at is None]
        files = self._watcher.files(self.is_unsure)
        self.is_unsure = False
        on_disk: dict[tuple[int, int], tuple[str, Stamp]] = {}
        for path in files:
            if stamp := Stamp.of(path):
                on_disk.setdefault(stamp[:2], (path, stamp))
        owned, missing, files_in = set(), [], cache(_files_in)
        for followed in live:
            inode = followed.checkpoint.stamp[:2]
            if inode not in on_disk and (stamp := Stamp.of(followed.path)) and stamp[:2] == inode:
                on_disk[inode] = followed.path, stamp
            place = on_disk.get(inode) or files_in(os.path.dirname(followed.path)).get(inode)
            if place and self._follow(followed, *place, now):
                owned.add(inode)
            else:
                missing.append(followed)
        found_files = self._arrivals.look(
            (place for inode, place in on_disk.items() if inode not in owned and place[0] in files), now
        )
        self.is_unsure |= self._arrivals.has_unseen
        if found_files:
            self._place(found_files, missing, files, now, skips_all)
        for followed in missing:
            self._note_missing(followed, now)
        self._was_stopped &= {followed.checkpoint.id for followed in missing}
        for followed in list(self.active):
            is_drained = followed.checkpoint.offset >= followed.checkpoint.size
            if not followed.is_behind and (
                now - followed.active_at >= self._job.wait or (followed.is_final and is_drained)
            ):
                self._release(followed)
                if is_drained:
                    self.active.remove(followed)
        if not any(followed.checkpoint.member is not None and followed.is_behind for followed in self.active):
            self._opener.close()

    def _follow(self, followed: FollowedFile, path: str, stamp: Stamp, now: float) -> bool:
        if followed.is_current(path, stamp):
            return True
        try:
            if followed not in self._open:
                self._hold(followed, self._reopen(followed, path))
            is_ours = stamp[:2] == followed.checkpoint.stamp[:2] and followed.follow(
                path, self._open[followed], now
            )
        except PermissionError as error:
            self._trouble(followed, error)
            return True
        except UNREADABLE:
            return False
        if is_ours:
            self.changed.add(followed)
            self.active.add(followed)
        return is_ours

    def _place(
        self,
        found_files: list[FoundFile],
        missing: list[FollowedFile],
        files: dict[str, bool],
        now: float,
        skips_all: bool,
    ) -> None:
        """Matches each file found on disk to the followed file that it continues, or else starts to follow it."""
        without_file = {
            *missing,
            *(
                followed
                for followed in self.followed_files.values()
                if followed.checkpoint.gone_at is not None
            ),
        }
        by_name: dict[str, set[FollowedFile]] = {}
        for followed in self.followed_files.values():
            for path in (followed.checkpoint.origin, followed.checkpoint.path):
                by_name.setdefault(os.path.basename(os.fsdecode(path)), set()).add(followed)
        for found in sorted(found_files, key=_originals_first):
            name = os.path.basename(found.path)
            relatives = [
                t for earlier in earlier_names(name) for t in by_name.get(earlier, ()) if t.may_be(found)
            ]
            try:
                continued, is_read = _find_continued(self._opener, found, without_file, relatives)
            except UNREADABLE:
                self.is_unsure = True
                continue
            if continued:
                without_file.remove(continued)
                with suppress(ValueError):
                    missing.remove(continued)
                self._release(continued)
            elif not is_read and any(
                self._is_being_copied(t, found, now) for t in relatives if t not in without_file
            ):
                continue
            followed = continued or self._follow_new(found, now)
            followed.move(found, now)
            by_name.setdefault(name, set()).add(followed)
            self.changed.add(followed)
            self.active.add(followed)
            if len(self._open) < self._most_open:  # so that it can be read even if it is deleted
                with suppress(*UNREADABLE):
                    self._content(followed)
            is_history = not files.get(found.path) and found.stamp.modified < self._began_ns
            if not continued and (skips_all or is_read or is_history):
                self._skip(followed, now, may_end=is_read or is_history)

    def _skip(self, followed: FollowedFile, now: float, may_end: bool) -> None:
        """It is read all the same, to know the file again and to number its later lines."""
        with suppress(*UNREADABLE):
            while chunk := followed.peek(self._content(followed), 1 << 20, may_end or followed.is_final):
                followed.advance(chunk, now)

    def _is_being_copied(self, followed: FollowedFile, found: FoundFile, now: float) -> bool:
        """Whether rotation may be about to truncate or remove a file that this is a copy of."""
        if (
            now - self._arrivals.unchanged_since(found) >= max(self._job.settle, 1)
            or found.member is not None
        ):
            return False
        try:
            with self._reopen(followed) as original:
                is_copy = original.read(found.size - len(found.last), len(found.last)) == found.last
                if followed.is_intact(original):
                    return is_copy
        except UNREADABLE:
            pass
        self.is_unsure = True  # It has just happened.
        return True

    def _follow_new(self, found: FoundFile, now: float) -> FollowedFile:
        path = os.fsencode(found.path)
        checkpoint = Checkpoint(self.next_id, path, path, found.member, found.stamp, found.size, found.head)
        self.next_id += 1
        followed = self.followed_files[checkpoint.id] = FollowedFile(checkpoint, now)
        return followed

    def _note_missing(self, followed: FollowedFile, now: float) -> None:
        """Deals with a followed file that has shrunk or gone, and that nothing continues."""
        checkpoint, content = followed.checkpoint, self._open.get(followed)
        if content and followed.follow(followed.path, content, now) and checkpoint.offset < checkpoint.size:
            followed.is_final |= now - followed.active_at >= min(self._job.wait, 1)
            return  # It was deleted, and we still have it open.
        # A rename can slip past one survey, and an archive that is still arriving may continue it.
        if not followed.is_missing or (
            self._arrivals.has_unseen and now - followed.active_at < self._job.settle
        ):
            followed.is_missing = self.is_unsure = True
            return
        self._release(followed)
        if lost := checkpoint.size - checkpoint.offset - len(checkpoint.rest):
            self.lost_bytes += lost
            log.error("%s was truncated or removed with at least %d bytes unread", followed.name, lost)
        elif checkpoint.id in self._was_stopped and not followed.checkpoint.is_packed:
            log.warning(
                "%s was truncated or removed while we were stopped; lines added meanwhile are lost",
                followed.name,
            )
        checkpoint.gone_at, checkpoint.size, followed.is_missing = (
            now,
            checkpoint.offset + len(checkpoint.rest),
            False,
        )
        self.changed.add(followed)
        self.active.add(followed)

    def _reopen(self, followed: FollowedFile, path: str | None = None) -> Content:
        return self._opener.open(
            path or followed.path, followed.checkpoint.member, followed.checkpoint.is_packed
        )

    def _content(self, followed: FollowedFile) -> Content:
        content = self._open.pop(followed, None) or self._reopen(followed)
        self._hold(followed, content)
        return content

    def _hold(self, followed: FollowedFile, content: Content) -> None:
        if len(self._open) >= self._most_open:  # A deleted file could not be opened again.
            self._release(next((t for t in self._open if os.path.exists(t.path)), next(iter(self._open))))
        self._open[followed] = content

    def _release(self, followed: FollowedFile) -> None:
        if content := self._open.pop(followed, None):
            content.close()

    def _trouble(self, followed: FollowedFile, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            followed.distrust()
            self.is_unsure = True
        else:
            followed.put_aside(str(error))


def _files_in(folder: str) -> dict[tuple[int, int], tuple[str, Stamp]]:
    """By inode, whatever their names."""
    paths = (os.path.join(folder, name) for name in names_in(folder))
    return {stamp[:2]: (path, stamp) for path in paths if (stamp := Stamp.of(path))}


def _find_continued(
    opener: ContentOpener,
    found: FoundFile,
    without_file: Iterable[FollowedFile],
    relatives: list[FollowedFile],
) -> tuple[FollowedFile | None, bool]:
    """The followed file that this one continues or, with none, whether all its content has been read already."""
    if not (likely := [followed for followed in without_file if followed.may_be(found)]):
        return None, False
    likely.sort(key=lambda followed: (-followed.checkpoint.offset, followed.checkpoint.id))
    with opener.open(found.path, found.member, found.is_packed) as content:
        if content.stamp[:2] != found.stamp[:2]:
            raise FileNotFoundError(found.path)
        if continued := next(
            (followed for followed in likely if followed.continues_in(found, content)), None
        ):
            return continued, False
        return None, any(
            followed.has_consumed(found, content) for followed in likely if followed in relatives
        )


def _originals_first(found: FoundFile) -> tuple[bool, int, str]:
    return bool(earlier_names(os.path.basename(found.path))), len(found.path), found.path
