"""Ranges of one version of a remote file, whatever the server makes of a Range header."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio
import httpx

from streamer.engine.scratch import Scratch
from streamer.http_client import Link, RetryError, describe
from streamer.sources.archives.format import archive_by_name
from streamer.sources.blobs import BlobSource, ScratchBlob
from streamer.sources.codecs import gzip
from streamer.sources.codecs.codec import Inflater, codec_by_name
from streamer.sources.filters import Decoding

log = logging.getLogger(__name__)

TAIL_BYTES = 128 << 10  # holds a ZIP archive's end record with the longest comment, and most directories
_MOST_HEAD_BYTES = 1 << 20  # bzip2 gives its first byte only after a whole block.
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)", re.ASCII)
# Those that IANA has registered, but for identity.
_COMPRESSIONS = {
    "gzip",
    "x-gzip",
    "deflate",
    "br",
    "zstd",
    "compress",
    "x-compress",
    "dcb",
    "dcz",
    "aes128gcm",
    "exi",
}
_RANGE_REFUSED = (400, 405, 416, 501)


class _Version(NamedTuple):
    etag: str | None
    modified: str | None

    @classmethod
    def of(cls, response: httpx.Response) -> "_Version":
        return cls(response.headers.get("etag"), response.headers.get("last-modified"))

    def differs(self, other: "_Version") -> bool:
        """Whether this version is not shown to be the `other`, which was seen first."""
        if self.etag == other.etag and (self.etag or "").startswith('"'):
            return False  # A strong tag vouches for every byte, while mirrors differ in their dates.
        compared = [
            ours.removeprefix("W/") == theirs.removeprefix("W/")
            for ours, theirs in zip(self, other, strict=True)
            if ours and theirs
        ]
        return any(other) and not (compared and all(compared))


class _NoRangesError(Exception):
    """The reply is of no use as a range."""


class Remote:
    """Call `open` first. If the server gives no ranges, the file is downloaded once, to disk."""

    def __init__(self, link: Link, new_scratch: Callable[[], Scratch]) -> None:
        self.name = link.name
        self.size = -1
        self.headers = httpx.Headers()  # of the first reply
        self._link = link
        self._new_scratch = new_scratch
        self.version = _Version(None, None)
        self._if_range: dict[str, str] = {}
        self._head = self._tail = b""  # what has been fetched of either end, to tell the kind of file
        self._copy: Scratch | None = None
        self._downloading = anyio.Lock()

    @property
    def has_version(self) -> bool:
        """Whether a change between two requests would show."""
        return any(self.version) or self._copy is not None or len(self._tail) == self.size

    @property
    def has_ranges(self) -> bool:
        """Whether a part can be had without the rest, and be known to be of this version."""
        return any(self.version) and not self._copy

    async def knock(self) -> None:
        """In place of `open`: raises unless the server would give the file, and reads none of it."""

        async def attempt() -> None:
            async with self._link.get({"Range": "bytes=0-0"}) as response:
                if not response.is_success and response.status_code not in _RANGE_REFUSED:
                    raise self._link.failure(describe(response))

        await self._link.persist(attempt)

    async def open(self) -> None:
        """One request, for the end of the file, tells its size too. HEAD is never needed."""
        for wanted in (f"-{TAIL_BYTES}", "0-0", None):
            with suppress(_NoRangesError):
                await self._link.persist(partial(self._probe, wanted))
                break

    async def fetch(self, start: int, stop: int) -> bytes:
        tail_start = self.size - len(self._tail)
        cached = self._tail[max(0, start - tail_start) : max(0, stop - tail_start)]
        data = bytearray(self._head[start : stop - len(cached)])
        while not self._copy and start + len(data) < stop - len(cached):
            try:
                await self._link.persist(
                    lambda: self._fetch_into(data, start, stop - len(cached)), data.__len__
                )
            except _NoRangesError:
                await self.download()
        if self._copy:
            return (await self._copy.read([(start, stop - start)]))[0]
        if start == len(self._head) < _MOST_HEAD_BYTES and len(data) <= TAIL_BYTES:
            self._head += data
        elif start <= len(self._head) <= stop:  # The reader has come this far.
            self._head = b""
        return b"".join((data, cached))

    async def download(self, is_first_use: bool = False) -> None:
        """With `is_first_use`, nothing fetched so far has been used, so any version will do."""
        async with self._downloading:
            if not self._copy:
                if is_first_use:
                    self.size, self.version = -1, _Version(None, None)
                await self._link.persist(lambda: self._probe(None))

    async def _probe(self, wanted: str | None) -> None:
        async with self._link.get({"Range": f"bytes={wanted}"} if wanted else {}) as response:
            status, is_suffix = response.status_code, bool(wanted and wanted.startswith("-"))
            if wanted and status in _RANGE_REFUSED:
                raise _NoRangesError
            if status not in (200, 206) or (status == 206 and not wanted):
                raise self._link.failure(describe(response))
            self.headers = response.headers
            if status == 200:
                length = response.headers.get("content-length", "")
                is_large = length.isdigit() and int(length) > TAIL_BYTES
                if is_suffix and is_large and response.headers.get("accept-ranges") == "bytes":
                    raise _NoRangesError  # It may yet take a range with a start.
                await self._save(response)
                return
            start, stop, size = self._range_of(response)
            data = bytearray()
            await self._read_into(data, response, stop - start)
            self.size, self.version = size, _Version.of(response)
            self._tail = bytes(data) if start + len(data) == size else b""
            if (etag := response.headers.get("etag", "")).startswith('"'):  # If-Range takes no weak tag.
                self._if_range = {"If-Range": etag}

    async def _fetch_into(self, data: bytearray, start: int, stop: int) -> None:
        """Goes on from what `data` has. The server may send less than it is asked for."""
        offset = start + len(data)
        if offset == stop:
            return
        async with self._link.get({"Range": f"bytes={offset}-{stop - 1}", **self._if_range}) as response:
            if response.status_code not in (200, 206, 412, 416):
                raise self._link.failure(describe(response))
            if not response.is_success or _Version.of(response).differs(self.version):
                raise self._changed()
            first, last, size = self._range_of(response)
            if size != self.size:
                raise self._changed()
            if first != offset:
                raise _NoRangesError
            await self._read_into(data, response, min(last, stop) - offset)

    def _range_of(self, response: httpx.Response) -> tuple[int, int, int]:
        parts = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
        if response.status_code != 206 or _encoding(response) or not parts or int(parts[1]) > int(parts[2]):
            raise _NoRangesError
        if self.size < 0 and int(parts[2]) - int(parts[1]) > TAIL_BYTES:
            raise _NoRangesError
        return int(parts[1]), int(parts[2]) + 1, int(parts[3])

    async def _read_into(self, data: bytearray, response: httpx.Response, size: int) -> None:
        async for block in response.aiter_raw():
            self._link.session.fetched += len(block)
            data += block[:size]
            if (size := size - len(block)) < 0:
                return
        if size:
            raise RetryError("the reply ended early")

    async def _save(self, response: httpx.Response) -> None:
        if (encoding := _encoding(response)) not in (None, "gzip", "x-gzip"):
            raise self._link.failure(f"the server compresses it with {encoding}, though we asked for none")
        is_framed = "content-length" in response.headers or "transfer-encoding" in response.headers
        if not (is_framed or encoding or codec_by_name(self.name) or archive_by_name(self.name)):
            log.warning("%s comes with no length, so a download that was cut short would not show", self.name)
        copy = self._new_scratch()
        try:
            async for block in response.aiter_raw():
                self._link.session.fetched += len(block)
                await copy.append([block])
        except BaseException:
            copy.close()
            raise
        if encoding:
            with copy as packed:
                copy = self._new_scratch()
                source = Decoding(BlobSource(ScratchBlob(self.name, packed)), Inflater(self.name, gzip.CODEC))
                async for block in source.blocks(1 << 20):
                    await copy.append([block])
        if self.size not in (-1, copy.size) or _Version.of(response).differs(self.version):
            raise self._changed()
        self._copy, self.size = copy, copy.size

    def _changed(self) -> Exception:
        return self._link.failure("it was replaced on the server while it was read; run the job again")


def _encoding(response: httpx.Response) -> str | None:
    """Object stores repeat what an uploader has put there, such as a character set or how it was sent."""
    names = re.findall(r"[^\s,]+", str(response.headers.get("content-encoding", "")).lower())
    return ", ".join(name for name in names if name in _COMPRESSIONS) or None
