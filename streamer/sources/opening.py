"""From inputs to sources: URLs are opened, and archives give way to their members."""

import logging
import os
import re
import stat
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from streamer.engine.protocols import Source
from streamer.engine.scratch import Scratch
from streamer.errors import StreamerError
from streamer.job import CsvJob, Job
from streamer.names import some_of
from streamer.sources.blobs import Blob, BlobSource
from streamer.sources.discovery import Input, Local, is_table
from streamer.sources.file import FileSource
from streamer.sources.filters import Decoded, Gunzipped
from streamer.sources.pipe import PipeSource

if TYPE_CHECKING:
    from streamer.http_client import Session
    from streamer.sources.archives.zip import Entry, Member
    from streamer.sources.http.remote import Remote

log = logging.getLogger(__name__)


def member_matches(name: str, pattern: str) -> bool:
    return any(part == pattern or fnmatchcase(part, pattern) for part in (name, name.rpartition("/")[2]))


def is_wanted_member(job: Job, name: str) -> bool:
    if name.endswith("/") or any(
        part == "__MACOSX" or re.match(r"\.(?!\.?$)", part) for part in name.split("/")
    ):
        return False
    if job.member:
        return any(member_matches(name, pattern) for pattern in job.member)
    return is_table(name) or (not isinstance(job, CsvJob) and _kind(name) != "zip")


class SourceOrigin(NamedTuple):
    """What a source is read from."""

    given: Input
    blob: Blob
    kind: str | None
    entry: "Entry | None" = None


class Opener:
    """What it opens stays open until `cleanup` ends."""

    def __init__(self, job: Job, cleanup: AsyncExitStack) -> None:
        self.origins: dict[Source, SourceOrigin] = {}  # of all but pipes
        self._job = job
        self._cleanup = cleanup
        self._session: Session | None = None
        self._remote_bytes = 0
        self._unmatched = list(job.member)

    async def sources(self, inputs: Sequence[Input], are_archives: bool = False) -> list[Source]:
        sources = []
        for given in inputs:
            blob: Blob
            if isinstance(given, str):
                blob, kind = await self.open_url(given, are_archives)
            elif not isinstance(given, Local):
                blob, kind = given, "zip"
            elif given.path == "-" or not stat.S_ISREG(given.status.st_mode):
                if are_archives or given.path.lower().endswith(".zip"):
                    raise StreamerError(
                        "a ZIP archive cannot be read from a pipe, since its directory is at its end"
                    )
                sources.append(self.as_text(PipeSource(given.path), _kind(given.path)))
                continue
            else:
                file = FileSource(*given, may_grow=not isinstance(self._job, CsvJob))
                blob, kind = file, _kind(given.path)
                if (
                    not are_archives
                    and kind != "zip"
                    and not (self._job.member and zipfile.is_zipfile(given.path))
                ):
                    sources.append(self._source(file, SourceOrigin(given, file, kind)))
                    continue
                kind = "zip"
            if kind == "zip":
                sources += await self._open_members(given, blob)
            else:
                sources.append(self._source(BlobSource(blob), SourceOrigin(given, blob, kind)))
        if self._unmatched:
            raise StreamerError(
                f"--member {self._unmatched[0]} matches nothing; streamer ls lists an archive's members"
            )
        return sources

    async def archive(self, given: Input) -> Blob:
        if isinstance(given, str):
            return (await self.open_url(given, True))[0]
        return FileSource(*given, may_grow=False) if isinstance(given, Local) else given

    @property
    def members(self) -> dict[Source, "Member"]:
        return {source: origin.entry.member for source, origin in self.origins.items() if origin.entry}

    def count_fetched(self, size: int, requests: int) -> None:
        """Adds what another machine has fetched for this job."""
        if self._session:
            self._session.fetched += size
            self._session.requests += requests

    def stats(self) -> dict[str, Any]:
        if not self._session:
            return {}
        session = self._session
        return {
            "fetched_bytes": session.fetched,
            "remote_bytes": self._remote_bytes,
            "requests": session.requests,
        }

    def as_text(self, source: Source, kind: str | None) -> Source:
        source = Gunzipped(source) if kind == "gz" else source
        return source if self._job.is_utf8 else Decoded(source, self._job.encoding)

    def _source(self, raw: Source, origin: SourceOrigin) -> Source:
        self.origins[source := self.as_text(raw, origin.kind)] = origin
        return source

    async def _open_members(self, given: Input, blob: Blob) -> list[Source]:
        from streamer.sources.archives.zip import MemberSource, read_directory

        entries = await read_directory(blob)
        chosen = [entry for entry in entries if is_wanted_member(self._job, entry.member.name)]
        self._unmatched = [
            p for p in self._unmatched if not any(member_matches(e.member.name, p) for e in chosen)
        ]
        others = [
            entry.member.name for entry in entries if not is_wanted_member(self._job, entry.member.name)
        ]
        skipped = ["__MACOSX" if "__MACOSX" in name else name for name in others]
        if (skipped := list(dict.fromkeys(skipped))) and not self._job.member:
            log.info("%s: skipped %s", blob.name, some_of(skipped))
        blob.expect([entry.range for entry in chosen])
        return [
            self._source(
                MemberSource(blob, entry), SourceOrigin(given, blob, _kind(entry.member.name), entry)
            )
            for entry in chosen
        ]

    async def remote(self, url: str) -> "Remote":
        from streamer.http_client import open_session
        from streamer.sources.http.remote import Remote

        if not self._session:
            self._session = await self._cleanup.enter_async_context(open_session(self._job))
            self._copies = self._cleanup.enter_context(ExitStack())
            self._tasks = await self._cleanup.enter_async_context(anyio.create_task_group())
            self._cleanup.callback(self._tasks.cancel_scope.cancel)
        return Remote(
            self._session.link(url), lambda: self._copies.enter_context(Scratch.temporary(self._job.temp_dir))
        )

    async def open_url(self, url: str, is_archive: bool) -> tuple[Blob, str | None]:
        from streamer.sources.archives.zip import refuse_web_page
        from streamer.sources.http.blob import HttpBlob

        remote = await self.remote(url)
        await remote.open()
        content_type = remote.headers.get("content-type", "").lower()
        if "html" in content_type:
            refuse_web_page(remote.name, await remote.fetch(0, min(remote.size, 512)))
        kind = (
            "zip"
            if is_archive
            else _kind(remote.name) or _remote_kind(remote.headers, bool(self._job.member))
        )
        # Without a CRC, only one request is sure to be of one version.
        if kind != "zip" and not remote.has_version:
            await remote.download(is_first_use=True)
        if (
            kind == "gz"
            and "content-encoding" in remote.headers
            and await remote.fetch(0, min(remote.size, 2)) != b"\x1f\x8b"
        ):
            kind = None  # The server called the file's own compression its encoding, which has been undone.
        self._remote_bytes += remote.size
        return HttpBlob(remote, self._tasks, self._job.connections), kind


def _kind(name: str) -> str | None:
    suffix = os.path.splitext(name)[1].lower()[1:]
    return suffix if suffix in ("zip", "gz") else None


def _remote_kind(headers: Mapping[str, str], has_members: bool) -> str | None:
    """For a URL whose path does not say."""
    content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if named := re.search(r"\.(zip|gz)\"?\s*(;|$)", headers.get("content-disposition", ""), re.IGNORECASE):
        return named[1].lower()
    if content_type in ("application/gzip", "application/x-gzip"):
        return "gz"
    is_zip = content_type in ("application/zip", "application/x-zip-compressed")
    return "zip" if is_zip or (has_members and not content_type.startswith("text/")) else None
