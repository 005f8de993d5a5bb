"""The destination that is a file, a stream or a folder of files, of any type and in any store.

A *stream* is stdout, a pipe or a device. A *packer* builds a file that is not just lines, such as Parquet.
A *staging* folder is a hidden one in the output, in which finished files wait for the commit.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import (
    ExitStack,
    aclosing,
    asynccontextmanager,
    nullcontext,
)
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from streamer.engine.protocols import Sink
from streamer.errors import UsageError
from streamer.job import Job, TracesJob
from streamer.outputs.destination import Destination, TraceEncoder, Trees, refuse_cluster
from streamer.outputs.files.file_type import Heading
from streamer.outputs.files.guards import FileGuards
from streamer.outputs.files.layout import FileLayout
from streamer.outputs.files.single import Discard, packed
from streamer.outputs.files.storing import Sinks
from streamer.outputs.files.table_files import TableFiles
from streamer.outputs.paths import is_stream, is_terminal
from streamer.outputs.writer import Tables, Writer
from streamer.stores.store import is_remote

if TYPE_CHECKING:
    from streamer.outputs.delivery import Appendable, Partitioned, SavedSettings

_MOST_OPEN_FILES = 50
_MOST_PACKERS = 3  # Each holds rows in memory. Only traces write several tables at once, and they have three.


class Files(Destination):
    may_refuse = False
    has_dry_run = True
    replaces_by_default = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._first_layout = layout = FileLayout.of(job)
        self._is_remote = is_remote(job.output)
        self.trace_tables = layout.trace_tables
        self.keeps_tables_apart = layout.is_folder
        self.takes_groups = layout.is_json
        self.holds_infinity = layout.type.holds_infinity
        local_path = None if self._is_remote else job.output
        if layout.is_folder:
            self.title = f"{layout.type.title} files"
            self.folder = local_path
        elif is_stream(job.output):
            self.title = "a stream"
        else:
            self.title = f"{layout.type.title} file"
            self.path = local_path
        if not layout.is_folder:
            refuse_cluster(job)
        _check_options(layout)

    @property
    def _layout(self) -> FileLayout:
        """Gives the layout with the job as it is now, since `with_options` may have changed that."""
        return self._first_layout._replace(job=self.job)

    async def trace_encoder(self, tables: Tables) -> TraceEncoder | Trees:
        if self._layout.is_json:
            return await super().trace_encoder(tables)
        from streamer.outputs.trace_tables import open_trace_tables

        assert isinstance(self.job, TracesJob)
        return await open_trace_tables(self.job, tables, has_several=self._layout.is_folder)

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[Writer]:
        job, layout = self.job, self._layout
        paths = layout.paths(tables)
        design = partial(layout.design, shares_file=len(paths) > 1)
        if job.dry_run:
            yield TableFiles(design, paths, lambda path, heading: Discard(), _MOST_OPEN_FILES)
            return
        sinks = Sinks(job.output, job.timeout, job.temp_dir)
        # Several uploads are staged, so that one which fails does not leave the others published.
        uploads_several = self._is_remote and len(set(paths.values())) > 1
        async with self._staging() if uploads_several else nullcontext() as staging:

            def open_sink(path: str, heading: Heading) -> Sink:
                return packed(sinks.open(path, staging), layout.type, heading)

            most_open = _MOST_PACKERS if layout.type.new_packer else _MOST_OPEN_FILES
            async with aclosing(TableFiles(design, paths, open_sink, most_open)) as files:
                yield files

    @property
    def guards(self) -> FileGuards:
        return FileGuards(self._layout)

    def appendable(self, saved: SavedSettings, cleanup: ExitStack) -> Appendable:
        from streamer.outputs.files.appendable import GrowingFile, GrowingFolder

        kind = GrowingFolder if self._layout.is_folder else GrowingFile
        return kind(self._layout, saved, cleanup)

    @asynccontextmanager
    async def partitioned(self, tables: Sequence[str]) -> AsyncIterator[Partitioned]:
        from streamer.outputs.files.parts import DryRunParts, Parts, require_room_for_folders

        layout = self._layout
        if self.job.dry_run:
            yield DryRunParts(partial(layout.design, shares_file=len(set(tables)) > 1))
            return
        await to_thread.run_sync(require_room_for_folders, layout, tables)
        async with self._staging() as staging:
            yield Parts(layout, tables, staging)

    @asynccontextmanager
    async def _staging(self) -> AsyncIterator[str]:
        """Does what `Store.staging` does for the output's folder, without blocking."""
        cleanup = ExitStack()
        try:
            yield await to_thread.run_sync(cleanup.enter_context, self._layout.store.staging(self.job.output))
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(cleanup.close)


def _check_options(layout: FileLayout) -> None:
    job, type = layout.job, layout.type
    appends_in_one_shot = job.if_exists == "append" and not job.follow  # Only a daemon adds to a file.
    if job.if_exists == "update" or appends_in_one_shot:
        reason = "" if job.follow else "; a file is replaced whole"
        raise UsageError(f"--if-exists {job.if_exists} needs a database{reason}")
    if not layout.is_json and job.emits_otlp:
        raise UsageError(f"--emit otlp writes JSON, and not {type.title}")
    if layout.is_folder:
        return
    appends = job.follow and not job.reloads  # A daemon that reloads replaces the file each time.
    if appends and type.new_packer:
        raise UsageError(
            f"--follow cannot add to a {type.title} file; write segments with -o DIR/ --to {type.name}"
        )
    if appends and is_remote(job.output):
        raise UsageError("--follow cannot add to an object in a bucket; end its URL with / to write segments")
    if type.new_packer and not job.dry_run and is_terminal(job.output):
        raise UsageError(f"{type.title} is not for a terminal; name a file with -o")
