"""Turns inputs into sources of text: it opens URLs, decompresses files, and expands archives into their members.

A *source* is read once, as a stream of blocks. A *blob* is stored bytes that can be read at any offset. An input's
*packing* is its compression and its archive format, if it has them. A *scheme* opens the URLs that start in one way,
such as s3:// (schemes.py).
"""

import logging
from collections import deque
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from streamer.engine.protocols import Source
from streamer.engine.scratch import Scratch
from streamer.errors import StreamerError, raising_first_failure
from streamer.job import Job
from streamer.names import list_briefly
from streamer.sources.archives import zip as zip_format
from streamer.sources.archives.format import ArchiveFormat, Directory, Entry, Member, archive_by_name
from streamer.sources.blobs import Blob, BlobSource, ScratchBlob, with_file
from streamer.sources.discovery import Input, Local
from streamer.sources.file import FileSource
from streamer.sources.filters import Decoding, Decompressed, Transcoded
from streamer.sources.members import member_matches, wanted_entries
from streamer.sources.packing import Packing, packing_of, read_directory
from streamer.sources.pipe import PipeSource
from streamer.sources.remote_blob import RemoteBlob
from streamer.sources.schemes import Scheme, Traffic, UrlInput, scheme_for
from streamer.sources.workbooks.naming import is_workbook

log = logging.getLogger(__name__)

_SMALL_BYTES = 1 << 20
_NOT_FROM_A_PIPE = "an archive cannot be read from a pipe, so give it by its own name"


class SourceOrigin(NamedTuple):
    """Records what a source is read from: the input, its blob, and its entry if it is a member of an archive."""

    given: Input
    blob: Blob  # the input's bytes as they are stored, before any decompression
    is_compressed: bool  # whether the blob is compressed as a whole, as a .gz or .tar.gz file is
    entry: Entry | None = None
    is_utf8: bool = True  # as far as is known without unpacking it

    @property
    def modified(self) -> float | None:
        """Returns when the member or file was last changed, in seconds since 1970, or None if not known."""
        with suppress(ValueError):
            if self.entry:
                return datetime.fromisoformat(f"{self.entry.member.modified}Z").timestamp()
        if isinstance(self.given, UrlInput):
            return self.given.modified
        return self.given.status.st_mtime if isinstance(self.given, Local) else None


class Opener:
    """Opens a job's inputs. What it opens stays open until `cleanup` ends."""

    def __init__(self, job: Job, cleanup: AsyncExitStack) -> None:
        self.origins: dict[Source, SourceOrigin] = {}  # for every source but a pipe
        self._job = job
        self._cleanup = cleanup
        # The schemes that have been started, each with the tasks that fetch ahead for it.
        self._schemes: dict[type[Scheme], tuple[Scheme, TaskGroup]] = {}
        self._traffic_elsewhere = Traffic(fetched=0, requests=0)  # that of other machines, for this job
        self._remote_bytes = 0  # the total size of the remote files, whether fetched or not
        self._unmatched_patterns = list(job.member)

    async def sources(self, inputs: Sequence[Input], are_archives: bool = False) -> list[Source]:
        """Opens the inputs, in order, as sources of UTF-8 text. An archive gives one for each wanted member.

        With `are_archives`, an input that is no archive is an error. So is a --member that matches nothing.
        """
        sources = []
        opened_ahead = await self._open_ahead(inputs, are_archives)
        for index, given in enumerate(inputs):
            if isinstance(given, Local) and given.is_pipe:
                if are_archives or archive_by_name(given.path):
                    raise StreamerError(_NOT_FROM_A_PIPE)
                pipe = Decompressed(PipeSource(given.path), self._job.encoding, _NOT_FROM_A_PIPE)
                sources.append(self.as_text(pipe))
                continue
            blob, packing = opened_ahead.get(index) or await self._open(given, are_archives)
            is_marked = packing.encoding and not self._job.reads_logs
            is_utf8 = packing.encoding == "utf-8" if is_marked else self._job.is_utf8
            origin = SourceOrigin(given, blob, is_compressed=packing.codec is not None, is_utf8=is_utf8)
            if packing.archive:
                sources += await self._open_members(origin, packing.archive)
            else:
                sources.append(self._open_whole(origin))
        if self._unmatched_patterns:
            raise StreamerError(
                f"--member {self._unmatched_patterns[0]} matches nothing; streamer ls lists an archive's members"
            )
        return sources

    async def directory(self, given: Input) -> Directory:
        """Lists the members of an input, and raises if it is not an archive."""
        blob, packing = await self._open(given, is_archive=True)
        assert packing.archive is not None
        _, directory = await self._contents(blob, packing.archive, is_compressed=packing.codec is not None)
        return directory

    @property
    def members(self) -> dict[Source, Member]:
        """Returns the archive member behind each source that is one."""
        return {source: origin.entry.member for source, origin in self.origins.items() if origin.entry}

    def count_fetched(self, size: int, requests: int) -> None:
        """Adds what another machine has fetched for this job."""
        elsewhere = self._traffic_elsewhere
        self._traffic_elsewhere = Traffic(elsewhere.fetched + size, elsewhere.requests + requests)

    def stats(self) -> dict[str, Any]:
        """Returns the counts of network traffic, by their keys in --stats. There are none if no URL was opened."""
        if not self._schemes:
            return {}
        traffics = [self._traffic_elsewhere, *(scheme.traffic for scheme, _ in self._schemes.values())]
        return {
            "fetched_bytes": sum(traffic.fetched for traffic in traffics),
            "remote_bytes": self._remote_bytes,
            "requests": sum(traffic.requests for traffic in traffics),
        }

    def as_text(self, source: Source) -> Source:
        """Wraps a source so that it gives UTF-8."""
        job = self._job
        if not job.reads_logs:
            return Transcoded(source, job.encoding)
        # A log may start with any debris, so bytes there that look like a byte order mark settle nothing.
        return source if job.is_utf8 else Transcoded(source, job.encoding, heeds_mark=False)

    def decompressed(self, source: Source) -> Source:
        """Wraps a source so that it is inflated if it turns out to be compressed."""
        # In a log, nested compressed data is rejected line by line, so it need not stop the other inputs.
        remedy = "one inside another is not opened, so unpack it first" if not self._job.reads_logs else None
        return Decompressed(source, self._job.encoding, remedy)

    async def unpacked(self, blob: Blob) -> Blob:
        """Inflates a compressed archive into a temporary file, so that its members can be read in any order."""
        start = self._unpacked_file.size
        async with aclosing(Decompressed(BlobSource(blob), self._job.encoding).blocks(1 << 20)) as blocks:
            async for block in blocks:
                await self._unpacked_file.append([block])
        return ScratchBlob(blob.name, self._unpacked_file, start)

    async def sheets(self, workbook: Blob, parts: Directory) -> tuple[Blob, Directory]:
        """Converts a workbook, which is stored as these parts, to a temporary archive of its sheets as CSV."""
        from streamer.sources.workbooks.sheets import convert

        texts, directory = await with_file(
            workbook, lambda file: convert(self._job, workbook.name, file, parts)
        )
        start = self._unpacked_file.size
        with texts:
            texts.seek(0)
            while block := await to_thread.run_sync(texts.read, 1 << 20):
                await self._unpacked_file.append([block])
        return ScratchBlob(workbook.name, self._unpacked_file, start), directory

    def member_sources(self, archive: Blob, entries: Sequence[Entry]) -> list[Source]:
        """Returns a source of text for each entry of an archive that is not, or no longer, compressed as a whole."""
        archive.expect([entry.range for entry in entries])
        sources = []
        for entry in entries:
            source: Source = BlobSource(archive, entry.range, f"{archive.name}/{entry.member.name}")
            if entry.decoder:
                source = Decoding(source, entry.decoder(source.name))
            sources.append(self.as_text(self.decompressed(source)))
        return sources

    async def scheme(self, url: str) -> Scheme:
        """Returns the scheme that opens a URL. The first call for each starts it."""
        kind = scheme_for(url)
        if kind not in self._schemes:
            scheme = await kind.start(self._job, self._cleanup)
            # The tasks are entered last, so that they end before the connections do.
            tasks = await self._cleanup.enter_async_context(anyio.create_task_group())
            self._cleanup.callback(tasks.cancel_scope.cancel)
            self._schemes[kind] = scheme, tasks
        scheme, _ = self._schemes[kind]
        return scheme

    async def open_url(self, given: UrlInput, is_archive: bool) -> tuple[RemoteBlob, bool]:
        """Opens a URL, and returns its blob and whether its end alone has shown it to be a ZIP archive."""
        scheme = await self.scheme(given.url)
        _, tasks = self._schemes[type(scheme)]
        remote, is_zip = await scheme.open(given, is_archive)
        self._remote_bytes += remote.size
        return RemoteBlob(remote, tasks, self._job.connections), is_zip

    async def _open_ahead(
        self, inputs: Sequence[Input], are_archives: bool
    ) -> dict[int, tuple[Blob, Packing]]:
        """Opens, many at a time, the inputs whose schemes allow that. Returns them by their indexes."""
        waiting: deque[int] = deque()
        task_count = 0
        for index, given in enumerate(inputs):
            if isinstance(given, UrlInput) and (scheme := await self.scheme(given.url)).files_per_connection:
                waiting.append(index)
                task_count = scheme.files_per_connection * self._job.connections
        opened = {}

        async def open_waiting() -> None:
            while waiting:
                index = waiting.popleft()
                # A cluster's workers fetch the files for themselves, so a copy on this machine would be of no use.
                opened[index] = await self._open(
                    inputs[index], are_archives, copies_small=not self._job.cluster
                )

        if waiting:
            with raising_first_failure():
                async with anyio.create_task_group() as tasks:
                    for _ in range(min(task_count, len(waiting))):
                        tasks.start_soon(open_waiting)
        return opened

    async def _downloaded(self, blob: Blob) -> Blob:
        data = await blob.read_range(0, blob.size)
        return ScratchBlob(blob.name, self._downloads, await self._downloads.append([data]), len(data))

    @cached_property
    def _downloads(self) -> Scratch:
        """Opens the one temporary file that small remote files are copied into, end to end."""
        return self._cleanup.enter_context(Scratch.temporary(self._job.temp_dir))

    @cached_property
    def _unpacked_file(self) -> Scratch:
        """Opens the one temporary file that all compressed archives and workbooks are unpacked into, end to end."""
        return self._cleanup.enter_context(Scratch.temporary(self._job.temp_dir))

    async def _open(self, given: Input, is_archive: bool, copies_small: bool = False) -> tuple[Blob, Packing]:
        """Opens an input as a blob, and finds its codec and archive format. `is_archive` demands an archive.

        With `copies_small`, a small remote file is fetched whole, so that it takes one request and not two.
        """
        job = self._job
        blob: Blob
        if isinstance(given, UrlInput):
            blob, is_zip = await self.open_url(given, is_archive)
            if is_zip:
                return blob, Packing(archive=zip_format.ARCHIVE)
            if copies_small and blob.size <= _SMALL_BYTES:
                blob = await self._downloaded(blob)
        elif isinstance(given, Local):
            blob = FileSource(given.path, given.status, may_grow=job.reads_logs)
        else:
            blob = given
        # A self-extracting ZIP archive has a program before it, which is sought only if the user expects an archive.
        may_have_prefix = is_archive or bool(job.member)
        find_packing = partial(packing_of, blob.name, encoding=job.encoding, may_have_prefix=may_have_prefix)
        if isinstance(blob, FileSource):
            packing = blob.inspect(find_packing)
        else:
            packing = await with_file(blob, find_packing)
        if is_archive and not packing.archive:
            raise StreamerError(f"{blob.name} is no ZIP archive and no tar archive, or is damaged")
        return blob, packing

    def _open_whole(self, origin: SourceOrigin) -> Source:
        """Returns the one source of an input that is no archive."""
        source: Source = origin.blob if isinstance(origin.blob, FileSource) else BlobSource(origin.blob)
        if origin.is_compressed:
            source = self.as_text(self.decompressed(source))
        elif not origin.is_utf8:
            source = self.as_text(source)
        self.origins[source] = origin
        return source

    async def _contents(
        self, blob: Blob, format: ArchiveFormat, is_compressed: bool
    ) -> tuple[Blob, Directory]:
        """Returns the directory of an archive or a workbook, with the blob that its entries lie in."""
        archive = await self.unpacked(blob) if is_compressed else blob
        directory = await with_file(archive, partial(read_directory, archive.name, format))
        return await self.sheets(archive, directory) if is_workbook(directory) else (archive, directory)

    async def _open_members(self, origin: SourceOrigin, format: ArchiveFormat) -> list[Source]:
        """Returns a source for each wanted member of an archive, and logs which are skipped."""
        archive, directory = await self._contents(origin.blob, format, origin.is_compressed)
        chosen = wanted_entries(self._job, archive.name, directory)
        names = {entry.member.name for entry in chosen}
        self._unmatched_patterns = [
            pattern
            for pattern in self._unmatched_patterns
            if not any(member_matches(name, pattern) for name in names)
        ]
        if not self._job.member:
            _log_skipped(archive.name, directory, names)
        sources = self.member_sources(archive, chosen)
        for source, entry in zip(sources, chosen, strict=True):
            self.origins[source] = origin._replace(entry=entry)
        return sources


def _log_skipped(archive_name: str, directory: Directory, chosen_names: set[str]) -> None:
    others = [entry.member.name for entry in directory.entries if entry.member.name not in chosen_names]
    others += [f"{name} (a link)" for name in directory.links]
    skipped = dict.fromkeys("__MACOSX" if "__MACOSX" in name else name for name in others)
    if skipped:
        log.info("%s: skipped %s", archive_name, list_briefly(list(skipped)))
