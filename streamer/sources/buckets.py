"""Finds and opens inputs in a bucket of an object store: one object, all under a prefix, or those that a glob names."""

import os
from contextlib import AsyncExitStack
from typing import Self

import anyio
from anyio import to_thread

from streamer.errors import StreamerError
from streamer.job import Job
from streamer.names import before_wildcard, display_name, fits_glob, has_wildcards
from streamer.sources.schemes import Opened, Scheme, Traffic, UrlInput
from streamer.stores.store import RemoteStore, StoredObject, remote_store


def find_objects(store: RemoteStore, url: str) -> list[StoredObject]:
    """Lists the objects that a URL stands for, in the order that a search of the same files on disk has."""
    stored = store.describe(url)
    # Some programs mark a folder with an empty object that has no slash at its end.
    if stored and (stored.size or not store.is_folder(url)):
        return [stored]
    if not has_wildcards(url):
        found = list(store.objects(os.path.join(url, "")))
    else:
        patterns = url.rstrip("/").split("/")
        found = [
            stored
            for stored in store.objects(before_wildcard(url))
            if fits_glob(stored.url.split("/"), patterns)
        ]
    files = [stored for stored in found if not _stands_for_folder(stored)]
    return sorted(files, key=lambda stored: stored.url.split("/"))


def _stands_for_folder(stored: StoredObject) -> bool:
    """Tells whether an object is likely the empty one that consoles make for a folder. Listings drop its slash."""
    return not stored.size and "." not in os.path.basename(stored.url)


class BucketScheme(Scheme):
    files_per_connection = 4  # A store answers slowly, and takes many requests at once.

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stores: dict[str, RemoteStore] = {}  # by the URL of the bucket
        self._requests_at_once = anyio.CapacityLimiter(self.files_per_connection * job.connections)
        self._fetched = 0
        self._requests = 0

    @classmethod
    def search(cls, job: Job, url: str) -> list[UrlInput]:
        found = find_objects(remote_store(url, job.timeout), url)
        if not found:
            is_exact = not has_wildcards(url) and not url.endswith("/")
            hint = "; end it with * to take every key that starts so" if is_exact else ""
            raise StreamerError(f"found no objects to read at {display_name(url)}{hint}")
        return [UrlInput(stored.url, stored.size, stored.version, stored.modified) for stored in found]

    @classmethod
    async def start(cls, job: Job, cleanup: AsyncExitStack) -> Self:
        return cls(job)

    async def open(self, given: UrlInput, is_archive: bool) -> Opened:
        """Makes no request, since `search` has found the object's size and version."""
        assert given.size is not None
        assert given.version is None or isinstance(given.version, str)
        stored = StoredObject(given.url, given.size, modified=given.modified or 0, version=given.version)
        return Opened(_RemoteObject(self, stored))

    async def check_reachable(self, url: str) -> None:
        self._requests += 1
        if not await to_thread.run_sync(self._store(url).describe, url):
            raise StreamerError(f"cannot read {display_name(url)}: the server has no such object")

    @property
    def traffic(self) -> Traffic:
        return Traffic(self._fetched, self._requests)

    async def fetch(self, stored: StoredObject, start: int, stop: int) -> bytes:
        if start >= stop:
            return b""
        read = self._store(stored.url).read
        data = await to_thread.run_sync(
            read, stored, start, stop, abandon_on_cancel=True, limiter=self._requests_at_once
        )
        self._requests += 1
        self._fetched += len(data)
        return data

    def _store(self, url: str) -> RemoteStore:
        bucket = "/".join(url.split("/")[:3])  # such as s3://bucket
        if bucket not in self._stores:
            self._stores[bucket] = remote_store(url, self._job.timeout)
        return self._stores[bucket]


class _RemoteObject:
    """Implements `RemoteFile` for an object."""

    has_ranges = True

    def __init__(self, scheme: BucketScheme, stored: StoredObject) -> None:
        self.name = display_name(stored.url)
        self.size = stored.size
        self.version = stored.version
        self._scheme = scheme
        self._stored = stored

    async def read_range(self, start: int, stop: int) -> bytes:
        return await self._scheme.fetch(self._stored, start, stop)
