"""Acting on the verdicts for the files that have turned up (identity.py).

To *place* a file is to start following it: from its start, from where a known file stopped, or from its end
if it is a copy or is to be skipped. A file that cannot be judged yet stays *unplaced*.

A *found* file is not followed yet, and a *known* one has a checkpoint. A *branch* is a copy of a known file's
checkpoint, with which a found file continues while the known one is still followed too. A file is *settled* once it
has been unchanged for --settle. A known file has *left* once it has been moved out of the inputs, removed or
rewritten (known.py).
"""

import logging
import os
from contextlib import suppress

from streamer.job import Job
from streamer.names import display_name
from streamer.sources.tail.arrivals import Arrival, Arrivals
from streamer.sources.tail.checkpoint import Checkpoint, CsvHeader, Location, Position
from streamer.sources.tail.content import UNREADABLE, FoundFile
from streamer.sources.tail.edits import find_end_of_read
from streamer.sources.tail.followed import FollowedFile
from streamer.sources.tail.identity import Match, Verdict, Whereabouts
from streamer.sources.tail.known import KnownFiles
from streamer.sources.tail.marks import Marks
from streamer.sources.tail.matching import Judgement, Matcher, whereabouts_of
from streamer.sources.tail.open_files import OpenFiles
from streamer.sources.tail.rotation import backed_up_names, earlier_names
from streamer.sources.tail.stamps import Inode, Stamp

log = logging.getLogger(__name__)


class Placer:
    """Has each found file judged, and makes or moves the followed file that the verdict calls for."""

    def __init__(
        self, job: Job, known_files: KnownFiles, open_files: OpenFiles, arrivals: Arrivals, next_id: int
    ) -> None:
        self.next_id = next_id
        self.unplaced: set[Inode] = set()  # An archive is here for as long as any of its members is unplaced.
        self._job = job
        self._known_files = known_files
        self._open_files = open_files
        self._arrivals = arrivals

    def place(self, found_files: list[FoundFile], to_skip: dict[Inode, bool], now: float) -> bool:
        """Places all the files that can be judged now. Returns whether one changed as it was looked at.

        The files in `to_skip` are followed from their present end. The value for each says whether the file is
        finished, in which case a last line with no line end is skipped too.
        """
        matcher = Matcher(self._job, self._open_files)
        for followed in self._known_files.followed.values():
            matcher.add(followed)
        has_any_changed = False
        being_rewritten: set[FollowedFile] = set()
        pending = sorted(found_files, key=_originals_first)
        # The first pass places only exact continuations. So where two files could continue a known one, the file that
        # holds all that was read wins over one that only resembles it.
        for is_first_pass in (True, False):
            deferred = []
            for found_file in pending:
                inode = found_file.stamp.device_and_inode
                arrival = self._arrivals.waiting[inode]
                is_settled = now - arrival.changed_at >= max(self._job.settle, 1)
                cache = arrival.comparisons.setdefault(found_file.member, {})
                try:
                    judgement = matcher.judge(found_file, arrival.first_seen, is_settled, cache)
                    if not self._job.reads_logs:
                        judgement = _wait_for_rewrite(found_file, judgement, is_settled, being_rewritten)
                    if is_first_pass and not _is_exact_continuation(found_file, judgement):
                        deferred.append(found_file)
                    elif judgement.verdict is Verdict.WAIT and inode not in to_skip:
                        self._wait(found_file, judgement, arrival, is_settled, now)
                    else:
                        followed = self._follow(found_file, judgement, matcher, now)
                        with suppress(*UNREADABLE):
                            self._find_start(followed, judgement, to_skip.get(inode))
                            self._skip_what_replacement_holds(judgement, followed, now)
                        _report(followed, judgement, found_file.size)
                        matcher.add(followed)
                except UNREADABLE:
                    has_any_changed = True
                    self.unplaced.add(inode)
                    arrival.found_files = None
            pending = deferred
        return has_any_changed

    def _wait(
        self, found_file: FoundFile, judgement: Judgement, arrival: Arrival, is_settled: bool, now: float
    ) -> None:
        """Leaves a file unplaced, and warns once if it has settled as only the start of a known one."""
        known_file = judgement.known_file
        assert known_file is not None
        self.unplaced.add(found_file.stamp.device_and_inode)
        history = known_file.checkpoint.history
        if history.left_at is not None:
            # Restart the known file's timers, so that it is not given up while this file may yet continue it.
            history.left_at = now
            if not arrival.is_reported:
                self._known_files.changed.add(known_file)
        has_records = found_file.size > known_file.checkpoint.header.header_bytes
        is_prefix = judgement.comparison.match is Match.PREFIX
        if is_settled and is_prefix and has_records and not arrival.is_reported:
            log.warning(
                "%s is only the start of what was read from %s, so nothing of it is read until it grows or changes",
                display_name(found_file.path),
                known_file.name,
            )
        arrival.is_reported = is_settled

    def _follow(
        self, found_file: FoundFile, judgement: Judgement, matcher: Matcher, now: float
    ) -> FollowedFile:
        """Returns the followed file that goes on in the found one: a new one, the known one, or a branch of that."""
        known_file = judgement.known_file
        if judgement.verdict is not Verdict.CONTINUE or not known_file:
            followed = self._add(self._new_checkpoint(found_file, matcher), now)
        elif self._replaces_log_still_written(known_file, found_file, now):
            followed = self._add(_checkpoint_for_branch(known_file, found_file), now)
            known_file.checkpoint.location.last_input_path = b""  # The path is the branch's now.
            self._known_files.changed.add(known_file)
        elif whereabouts_of(known_file) is Whereabouts.MISSING:
            followed = known_file
            self._open_files.release(followed)
        else:
            followed = self._branch(known_file, found_file, now)
        history = followed.checkpoint.history
        # A copy that continues in another file stays a copy, unless that file has more than was read.
        is_still_copy = history.is_copy and found_file.size <= followed.checkpoint.position.offset
        history.is_copy = judgement.verdict is Verdict.COPY or is_still_copy
        followed.continue_in(found_file, now)
        self._known_files.note_whether_input(followed, is_input=True, now=now)
        self._known_files.touch(followed)
        return followed

    def _replaces_log_still_written(
        self, known_file: FollowedFile, found_file: FoundFile, now: float
    ) -> bool:
        """Says whether a file has replaced a log whose writer goes on with the old one, as after `sed -i`."""
        has_its_path = os.fsencode(found_file.path) == known_file.checkpoint.location.last_input_path
        return has_its_path and self._known_files.may_grow_unseen(known_file, now)

    def _skip_what_replacement_holds(
        self, judgement: Judgement, replacement: FollowedFile, now: float
    ) -> None:
        """Skips, in a replaced log that is still written to, the lines that will be read from its replacement.

        After `sed -i`, both files have the lines that were unread at that moment, and they must be read only once.
        """
        replaced = judgement.known_file
        if judgement.verdict is not Verdict.CONTINUE or not replaced or not replaced.is_deleted:
            return
        old_content = self._open_files.held(replaced)
        if not (old_content and replacement.unread and replaced.refresh(replaced.path, old_content, now)):
            return
        # A throwaway copy of the replacement is read to its end, to learn the marks (times and ids) of its last lines.
        # The replaced log is then skipped as far as those same lines.
        at_its_end = FollowedFile(replacement.checkpoint.copy(), now)
        at_its_end.skip(self._open_files.content(replacement), may_end=False)
        position, old_position = at_its_end.checkpoint.position, replaced.checkpoint.position
        if not (position.marks and position.marks.last):
            return
        end = find_end_of_read(position, position.marks.last, old_position.size, old_content)
        if end and end.offset > old_position.offset:
            replaced.skip_to(old_content, end.offset)

    def _find_start(self, followed: FollowedFile, judgement: Judgement, has_ended: bool | None) -> None:
        """Moves a file that has just been placed past whatever is not to be read.

        `has_ended` is None unless the file is to be followed from its present end. It then says whether the file is
        finished, so that a last line with no line end is skipped too.
        """
        verdict, comparison = judgement.verdict, judgement.comparison
        checkpoint = followed.checkpoint
        is_skipped = has_ended is not None and verdict is not Verdict.CONTINUE
        if verdict is Verdict.CONTINUE and comparison.match is Match.EDITED:
            content = self._open_files.content(followed)
            followed.accept_edits(content, comparison.resume_at, self._job.reads_logs)
        elif verdict is Verdict.COPY or is_skipped:
            may_end = checkpoint.history.is_copy or bool(has_ended) or followed.is_final
            followed.skip(self._open_files.content(followed), may_end)
        elif self._open_files.has_room and checkpoint.location.member is None:
            self._open_files.content(followed)  # Hold it open, so that it can be read even if it is deleted.

    def _new_checkpoint(self, found_file: FoundFile, matcher: Matcher) -> Checkpoint:
        path = os.fsencode(found_file.path)
        location = Location(
            origin=path,
            path=path,
            member=found_file.member,
            stamp=found_file.stamp,
            first_inode=found_file.stamp.inode,
            working_folder=os.getcwdb(),
        )
        position = Position(size=0, head=found_file.head, marks=Marks() if self._job.reads_logs else None)
        return Checkpoint(
            id=0,  # `_add` gives it its id.
            location=location,
            position=position,
            header=CsvHeader(predecessor=matcher.predecessor(found_file)),
        )

    def _branch(self, known_file: FollowedFile, found_file: FoundFile, now: float) -> FollowedFile:
        """Makes a second followed file, which goes on from where a known one has got to.

        The known file lives on, and may get lines of its own. Any unfinished line is left to the new one.
        """
        branch = _checkpoint_for_branch(known_file, found_file)
        if whereabouts_of(known_file) is Whereabouts.MOVED:
            original = known_file.checkpoint
            original.location.last_input_path = b""  # It gives up its claim to the path that it had.
            original.history.is_copy = bool(backed_up_names(os.path.basename(known_file.path)))
        known_file.skip(self._open_files.content(known_file), may_end=True)
        self._known_files.changed.add(known_file)
        return self._add(branch, now)

    def _add(self, checkpoint: Checkpoint, now: float) -> FollowedFile:
        """Gives the checkpoint the next id, and follows its file."""
        checkpoint.id = self.next_id
        self.next_id += 1
        followed = FollowedFile(checkpoint, now)
        self._known_files.followed[checkpoint.id] = followed
        return followed


def _checkpoint_for_branch(known_file: FollowedFile, found_file: FoundFile) -> Checkpoint:
    """Copies a known file's checkpoint, for a found file that goes on from there beside it."""
    branch = known_file.checkpoint.copy()
    location = branch.location
    location.origin = os.fsencode(found_file.path)
    location.last_input_path = None
    location.first_inode = found_file.stamp.inode
    return branch


def _report(followed: FollowedFile, judgement: Judgement, size: int) -> None:
    """Logs that a file of `size` bytes is a copy, or that it has replaced a known file with other content.

    A replacement of at most half the size that had been read is not logged, since truncation leaves such files.
    """
    known_file = judgement.known_file
    if not known_file:
        return
    if judgement.verdict is Verdict.COPY:
        log.info("%s is a copy of %s, and is not read", followed.name, known_file.name)
    elif judgement.verdict is Verdict.NEW and 0 < known_file.checkpoint.position.offset < 2 * size:
        log.warning("%s has been replaced with other content, and is read from its start", followed.name)


def _wait_for_rewrite(
    found_file: FoundFile, judgement: Judgement, is_settled: bool, being_rewritten: set[FollowedFile]
) -> Judgement:
    """Makes a copy of a CSV file wait while the original seems to be being rewritten under its own name.

    Say t.csv is truncated, and is still empty or only partly written again, and t.csv.1 has just the rows that were
    read. If the copy took over the checkpoint, nothing would relate the new t.csv to those rows, and all would be read
    again.

    Call this for originals before their copies, since it adds the originals to `being_rewritten`.
    """
    known_file = judgement.known_file
    if not known_file:
        return judgement
    checkpoint = known_file.checkpoint
    if judgement.comparison.match is Match.PREFIX:
        has_its_path = os.fsencode(found_file.path) == checkpoint.location.last_input_path
        if has_its_path and not is_settled:
            being_rewritten.add(known_file)
    has_new_rows = found_file.size > checkpoint.position.offset
    if judgement.verdict is not Verdict.CONTINUE or has_new_rows:
        return judgement
    if known_file in being_rewritten or (not is_settled and _is_emptied(known_file)):
        return judgement._replace(verdict=Verdict.WAIT)
    return judgement


def _is_emptied(known_file: FollowedFile) -> bool:
    """Says whether an empty file is at a known one's path. It must be looked for, since no empty file is found."""
    path = known_file.checkpoint.location.last_input_path
    stamp = Stamp.of(os.fsdecode(path)) if path else None
    return stamp is not None and stamp.size == 0


def _is_exact_continuation(found_file: FoundFile, judgement: Judgement) -> bool:
    """Says whether the file continues a known one byte for byte, and is not named as a backup."""
    is_exact = judgement.verdict is Verdict.CONTINUE and judgement.comparison.match is Match.CONTINUES
    return is_exact and not backed_up_names(os.path.basename(found_file.path))


def _originals_first(found_file: FoundFile) -> tuple[bool, bool, int, str]:
    """Sorts plain names first, then rotated ones and then backups, each by the length of the path."""
    name = os.path.basename(found_file.path)
    return bool(backed_up_names(name)), bool(earlier_names(name)), len(found_file.path), found_file.path
