"""A folder of parts that several machines write, and the manifest that makes them an output.

Tasks write drafts in a hidden staging folder. The commit takes the tables out of the manifest, puts
their parts in place, and then enters them again, so a manifest names only whole tables.
"""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from anyio import to_thread

from streamer.errors import StreamerError, UsageError, explained
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.paths import try_lock
from streamer.outputs.publishers.atomic import AtomicFile, try_sync_folder
from streamer.outputs.publishers.manifest import (
    MANIFEST,
    Manifest,
    Part,
    existing_parts,
    part_path,
    read_manifest,
)
from streamer.outputs.publishers.single import publish_json

_STAGING = re.compile(r"\.streamer-[0-9a-f]{16}\.parts")
_LOCK = "lock"
_SHARE = "put the output on storage that every worker can write at that path"


class StagedPart(NamedTuple):
    number: int
    records: int
    size: int


class StagedPartFile:
    """A task's output. Every attempt writes the same bytes, and puts them in place whole.

    With no `staging` folder it only counts.
    """

    def __init__(self, staging: str | None, number: int) -> None:
        self._staging = staging
        self._draft = StagedPart(number, 0, 0)
        self._file: AtomicFile | None = None

    async def write(self, data: bytes | bytearray) -> None:
        number, records, size = self._draft
        self._draft = StagedPart(number, records + data.count(b"\n"), size + len(data))
        if self._staging:
            self._file = self._file or AtomicFile(os.path.join(self._staging, str(number)))
            await self._file.write([data])

    async def finish(self) -> StagedPart:
        if self._file:
            await self._file.prepare()
            await self._file.commit()
        return self._draft

    async def close(self) -> None:
        if self._file:
            await self._file.close()


def check_staging(staging: str) -> None:
    """For a worker, at the start."""
    with explained(f"write in {display_name(os.path.dirname(staging))}", _SHARE):
        tempfile.TemporaryFile(dir=staging).close()


class Parts:
    """`singles` gives each table's file in a local run, which its parts replace."""

    def __init__(self, job: Job, singles: Mapping[str, str]) -> None:
        self._job = job
        self._singles = singles
        self._folder = os.path.join(os.getcwd(), job.output)
        self._action = f"write in {display_name(job.output)}"
        self._drafts: dict[str, list[StagedPart]] = {table: [] for table in singles}
        self._moves: list[tuple[str, Part]] = []
        self.staging = os.path.join(self._folder, f".streamer-{secrets.token_hex(8)}.parts")

    def __enter__(self) -> Self:
        with explained(self._action):
            for folder in {os.path.dirname(part_path(self._job, table, 0)) for table in self._singles}:
                if os.path.isfile(path := os.path.join(self._job.output, folder)):
                    raise UsageError(
                        f"{display_name(path)} is a file, where its table needs a folder; move it"
                    )
            os.mkdir(self.staging, 0o700)
            self._lock = open(os.path.join(self.staging, _LOCK), "a")
            try:
                try_lock(self._lock)
                shutil.copymode(self._folder, self.staging)  # Workers may be another user.
                self._clear_abandoned()
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()
        _remove(self.staging)

    def add(self, table: str, draft: StagedPart) -> None:
        if draft.size:
            self._drafts[table].append(draft)

    def sample(self, draft: StagedPart) -> bytes:
        """Its first lines."""
        if not draft.size:
            return b""
        with (
            explained(self._action, _SHARE),
            open(os.path.join(self.staging, str(draft.number)), "rb") as file,
        ):
            return b"".join(file.readlines(1 << 20))

    async def prepare(self) -> None:
        with explained(self._action):
            await to_thread.run_sync(self._check_drafts)

    async def commit(self) -> None:
        earlier = read_manifest(self._folder) or Manifest([])
        others = [part for part in earlier.parts if part.table not in self._drafts]
        await self._write_manifest(others)
        with explained(self._action):
            await to_thread.run_sync(self._move_drafts)
        await self._write_manifest(sorted([*others, *(p for _, p in self._moves)], key=lambda p: p.table))

    def _clear_abandoned(self) -> None:
        for name in filter(_STAGING.fullmatch, os.listdir(self._folder)):
            if (other := os.path.join(self._folder, name)) != self.staging:
                with suppress(FileNotFoundError), open(os.path.join(other, _LOCK), "a") as lock:
                    if not try_lock(lock):
                        raise UsageError(
                            f"another run is writing in {display_name(self._job.output)}; wait for it to end"
                        )
                _remove(other)

    def _check_drafts(self) -> None:
        for table, drafts in self._drafts.items():
            # A part gets the permissions of what it replaces, or else those of a new file of the client's.
            old = [*existing_parts(self._job, table), self._singles[table]]
            model = next(filter(os.path.isfile, old), self._lock.name)
            for index, draft in enumerate(drafts or [None]):  # An empty table has one empty part.
                path = os.path.join(self.staging, str(draft.number) if draft else f"empty-{len(self._moves)}")
                if not draft:
                    open(path, "x").close()
                elif os.path.getsize(path) != draft.size:
                    raise StreamerError(f"a part is not what its worker wrote; {_SHARE}")
                with suppress(PermissionError):
                    shutil.copymode(model, path)
                records, size = (draft.records, draft.size) if draft else (0, 0)
                self._moves.append((path, Part(part_path(self._job, table, index), table, records, size)))
            os.makedirs(os.path.join(self._folder, os.path.dirname(self._moves[-1][1].path)), exist_ok=True)

    def _move_drafts(self) -> None:
        for table, single in self._singles.items():
            for old in filter(os.path.lexists, [*existing_parts(self._job, table), single]):
                os.unlink(old)
        for draft, part in self._moves:
            os.replace(draft, os.path.join(self._folder, part.path))
        for folder in {os.path.dirname(part.path) for _, part in self._moves}:
            try_sync_folder(os.path.join(self._folder, folder))

    async def _write_manifest(self, parts: list[Part]) -> None:
        path = os.path.join(self._folder, MANIFEST)
        if not parts:
            with explained(self._action), suppress(FileNotFoundError):
                os.unlink(path)
            try_sync_folder(self._folder)
            return
        await publish_json(AtomicFile(path), Manifest(parts))


def _remove(staging: str) -> None:
    """A task that is still running may add a file meanwhile. The next run clears what is left."""
    for _ in range(2):
        shutil.rmtree(staging, ignore_errors=True)
