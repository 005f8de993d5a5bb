"""Writes a daemon's output as *segments*: numbered files in a folder, which it finishes one after another.

A segment's batches are appended to a hidden file, its *spool*. The segment is *published* once the daemon's state
says that it is finished. For JSON Lines, that is one rename:

    .000000001.part ─▶ 000000001.jsonl

A *packed* type, such as Parquet, is first converted into another hidden file. The spool is removed before that file
is renamed, so that no crash can make a segment appear twice:

    .000000001.parquet.part ─▶ .000000001.parquet.packed ─▶ 000000001.parquet

For a bucket, an upload that overwrites nothing takes the place of the last rename.
"""

import mmap
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import msgspec

from streamer.errors import OutputError, explained
from streamer.names import display_name
from streamer.outputs.files.append import Append, require_if_exists
from streamer.outputs.files.claims import FolderClaims
from streamer.outputs.files.file_type import Heading, Packer
from streamer.outputs.files.layout import FileLayout
from streamer.outputs.paths import SEGMENT_NAME
from streamer.stores.local import LocalStore, sync_folder


class OpenSegment(msgspec.Struct):
    """Describes a folder's unfinished segment. It is part of the daemon's state format."""

    number: int
    size: int = 0  # the bytes in its spool
    since: float = 0  # when it was given its first data, by the job's time in seconds
    # For a packed type, each set of columns that the folder has had, by the number of the first segment with it.
    headings: dict[int, Heading] = {}


class Segments:
    """Decides which segment each batch goes to, and publishes the segments that are finished.

    A `folder` is a path relative to the output: a table's name, or "" for the output itself. The caller must save
    `open` in the same transaction as the appends that it gets. `spool_root` is the local folder in which segments
    grow, which is the output itself unless that is in a bucket.
    """

    def __init__(
        self, layout: FileLayout, spool_root: str, saved: dict[str, OpenSegment], cleanup: ExitStack
    ) -> None:
        self.open = saved  # by folder
        self._job, self._store, self._type = layout.job, layout.store, layout.type
        self._spool_root = spool_root
        self._spool_suffix = ("" if layout.is_json else self._type.suffix) + ".part"
        self._packed_suffix = f"{self._type.suffix}.packed"
        self._finished = set(saved)  # folders that may have segments to publish
        with explained(f"write to {display_name(spool_root)}"):
            os.makedirs(spool_root, exist_ok=True)
            self._claims = FolderClaims(spool_root, cleanup)

    def resume(self) -> None:
        """Locks the folders that the state knows, and chooses the segment that each goes on with."""
        for folder in self.open:
            self._claim(folder)
            self._skip_foreign_segments(folder)
            # The table's columns may have changed since the last start, and a packed file can have only one schema.
            if self._type.new_packer and self.open[folder].size:
                self._finish(folder)

    def begin(self, folder: str) -> None:
        """Makes and locks a folder. If the state does not know it yet, --if-exists decides about its records."""
        path, spool_folder = self._path(folder), self._spool_folder(folder)
        self._claim(folder)
        with explained(f"write to {display_name(spool_folder)}"):
            os.makedirs(spool_folder, exist_ok=True)
        if folder in self.open:
            return
        names = self._store.names(path).files
        published = _numbers(names, prefix="", suffixes=[self._type.suffix])
        hidden = self._hidden_files(folder)
        has_output_files = any(name.endswith(self._type.suffix) and ".rejects." not in name for name in names)
        if hidden or has_output_files:
            require_if_exists(self._job, path)
        if self._job.if_exists == "replace":
            self._store.remove([os.path.join(path, name) for name in published])
            LocalStore().remove([os.path.join(spool_folder, name) for name in hidden])
        last_number = max([*published.values(), *hidden.values()], default=0)
        self.open[folder] = OpenSegment(last_number + 1)
        self._finished.add(folder)

    def note_heading(self, folder: str, heading: Heading) -> None:
        """Notes the table and columns of a folder's open segment and all later ones, for their packers."""
        segment = self.open[folder]
        if self._type.new_packer and heading != self._heading(folder, segment.number):
            segment.headings[segment.number] = heading

    def appends(self, folder: str, batches: Sequence[bytes], now: float) -> list[Append]:
        """Plans the appends that add these batches to a folder's spools, and finishes each segment that fills up.

        A batch of lines may be split between two segments, and one of a packed type never is.
        """
        if not self._type.new_packer:
            batches = [b"".join(batches)]
        appends = []
        for data in batches:
            start = 0
            while start < len(data):
                segment = self.open[folder]
                stop = self._cut(data, start, segment)
                path = os.path.join(self._spool_folder(folder), f".{segment.number:09d}{self._spool_suffix}")
                appends.append(Append(os.fsencode(os.path.abspath(path)), segment.size, data[start:stop]))
                if not segment.size:
                    segment.since = now
                segment.size += stop - start
                start = stop
                if segment.size >= self._job.segment_size:
                    self._finish(folder)
        return appends

    def _cut(self, data: bytes, start: int, segment: OpenSegment) -> int:
        """Returns where the segment's share of `data[start:]` ends: after the line that fills it, if any does."""
        if self._type.new_packer:
            return len(data)
        room = self._job.segment_size - segment.size
        full_at = start + max(0, room - 1)  # the offset of the byte that fills the segment
        line_end = data.find(b"\n", full_at)
        return len(data) if line_end < 0 else line_end + 1

    def finish_old(self, now: float) -> None:
        """Finishes each segment whose first data is at least --segment-age old."""
        for folder, segment in self.open.items():
            if segment.size and now - segment.since >= self._job.segment_age:
                self._finish(folder)

    @property
    def has_finished(self) -> bool:
        """Says whether `publish` may have something to do."""
        return bool(self._finished)

    def publish(self) -> None:
        """Gives every finished segment its final name.

        Call it when no batch is pending, since a replay would make a renamed segment again.
        """
        for folder in list(self._finished):
            spool_folder = self._spool_folder(folder)
            with explained(f"write to {display_name(spool_folder)}"), suppress(FileNotFoundError):
                for number in sorted(set(self._hidden_files(folder).values())):
                    if number < self.open[folder].number:
                        self._publish(folder, number)
                sync_folder(spool_folder)
            self._finished.remove(folder)

    def _publish(self, folder: str, number: int) -> None:
        spool_folder = self._spool_folder(folder)
        finished = spool = os.path.join(spool_folder, f".{number:09d}{self._spool_suffix}")
        if self._type.new_packer:
            finished = os.path.join(spool_folder, f".{number:09d}{self._packed_suffix}")
            if os.path.exists(spool):  # If not, it was packed whole before a crash.
                _pack(spool, finished, self._type.new_packer(self._heading(folder, number)))
                sync_folder(spool_folder)
                os.unlink(spool)
                sync_folder(spool_folder)
        target = os.path.join(self._path(folder), f"{number:09d}{self._type.suffix}")
        if not self._store.adopt(finished, target):
            raise OutputError(f"another job has written {display_name(target)}; move it away")

    def _heading(self, folder: str, number: int) -> Heading:
        headings = self.open[folder].headings
        first_numbers = [first for first in headings if first <= number]
        return headings[max(first_numbers)] if first_numbers else Heading(folder)

    def _hidden_files(self, folder: str) -> dict[str, int]:
        """Maps the names of a folder's spools and packed files to their numbers."""
        names = LocalStore().names(self._spool_folder(folder)).files
        return _numbers(names, prefix=".", suffixes=[self._spool_suffix, self._packed_suffix])

    def _claim(self, folder: str) -> None:
        """Locks a folder, and raises OutputError if another daemon has it."""
        name = display_name(self._path(folder))
        with explained(f"lock {name}"):
            is_ours = self._claims.claim(folder)
        if not is_ours:
            raise OutputError(f"another daemon is writing segments in {name}; give each job its own folder")

    def _skip_foreign_segments(self, folder: str) -> None:
        """Moves the numbering past any segments that another job has added while this one was stopped."""
        open_number = self.open[folder].number
        others = self._hidden_files(folder)
        names = self._store.names(self._path(folder)).files
        others |= _numbers(names, prefix="", suffixes=[self._type.suffix])
        own_spool = f".{open_number:09d}{self._spool_suffix}"
        others.pop(own_spool, None)
        last = max(others.values(), default=0)
        if last >= open_number:
            self._go_on_at(folder, last + 1)

    def _finish(self, folder: str) -> None:
        self._go_on_at(folder, self.open[folder].number + 1)
        self._finished.add(folder)

    def _go_on_at(self, folder: str, number: int) -> None:
        self.open[folder] = OpenSegment(number, headings=self.open[folder].headings)

    def _path(self, folder: str) -> str:
        return os.path.join(self._job.output, folder)

    def _spool_folder(self, folder: str) -> str:
        return os.path.join(self._spool_root, folder)


def _numbers(names: Sequence[str], prefix: str, suffixes: Sequence[str]) -> dict[str, int]:
    """Picks the names that are the prefix, a segment's number and one of the suffixes, and maps each to its number."""
    pattern = re.compile(rf"{re.escape(prefix)}({SEGMENT_NAME})(?:{'|'.join(map(re.escape, suffixes))})")
    return {name: int(match[1]) for name in names if (match := pattern.fullmatch(name))}


def _pack(spool: str, target: str, packer: Packer) -> None:
    with open(spool, "rb") as batches, open(target, "wb") as file:
        # The packer's rows may point into the mmap, so it is not closed here. It closes when the last row is freed.
        file.write(packer.add(memoryview(mmap.mmap(batches.fileno(), 0, access=mmap.ACCESS_READ))))
        file.write(packer.finish())
        file.flush()
        os.fsync(file.fileno())
