"""The commit protocol.

1. One transaction saves the input positions, the open records, and the batch about to be written.
2. The batch is applied: to a file by offset, to a database together with its number. Doing that
   again changes nothing.
3. Another transaction drops the batch, and saves the database's refusals as the next one.

After a crash, a batch that is still saved is applied before anything is read.
"""

import math
import os
import time
import zlib
from base64 import b85decode, b85encode
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from streamer.engine.accounting import encode_rejects
from streamer.engine.records import Reject
from streamer.errors import StreamerError
from streamer.job import Job
from streamer.names import display_name, is_url
from streamer.outputs.destination import TableData
from streamer.outputs.files import json_encoding
from streamer.outputs.paths import database_kind, default_rejects, is_folder, is_stream, stamped_rejects
from streamer.outputs.publishers import segments as files
from streamer.outputs.publishers.stream import Stream
from streamer.outputs.sql.database import open_database, row_encoding
from streamer.runners.daemon.batch import Append, Batch, Delivery, SavedRows, Unit
from streamer.runners.daemon.state import State
from streamer.runners.daemon.status import Status, may_pass
from streamer.sources.tail.followed import LINE_BITS
from streamer.tables.columns import Column
from streamer.tables.encoders import RowEncoder
from streamer.tables.table import Table


class Committer:
    """Gathers what a round writes, and commits it."""

    def __init__(self, job: Job, state: State, status: Status, cleanup: ExitStack) -> None:
        self.is_database = bool(database_kind(job.output))
        self.names: dict[int, str] = dict(state.query("SELECT id, name FROM sources"))
        self._job, self._state, self._status, self._cleanup = job, state, status, cleanup
        self._segments = files.Segments(job, state, cleanup) if is_folder(job.output) else None
        self._tables: dict[str, Table] = {}
        self._records: dict[str, list[bytes]] = {}
        self._rejects: list[bytes] = []
        self._loads: list[Delivery] = []
        self._claimed: set[str] = set()
        self.rejects_path = (
            job.rejects or default_rejects(job) or os.fsdecode(state.get("rejects", bytes, b""))
        )
        if not self.rejects_path:
            self.rejects_path = os.path.abspath(stamped_rejects(job))
            state.set("rejects", os.fsencode(self.rejects_path))
        status.progress.counts, status.progress.rejects_path = status, self.rejects_path
        status.rejects_file = display_name(self.rejects_path)

    def open_file(self) -> None:
        """For an output that is a single file or a stream."""
        path = self._job.output
        if not (is_url(path) or self.is_database or self._segments or is_stream(path)):
            file = files.claim_file(path, self._cleanup)
            if not self._state.get("owns_file", bool, False) and file.tell():
                files.refuse_records(self._job, path)
                if self._job.if_exists == "replace":
                    file.truncate(0)
            self._state.set("owns_file", True)

    def open_folder(self, folder: str) -> None:
        if self._segments:
            self._segments.begin(folder)

    async def stored_names(self, table: str) -> Sequence[str]:
        async def attempt() -> Sequence[str]:
            async with open_database(replace(self._job, dry_run=True)) as database:
                return await database.stored_names(table)

        return await self._status.persist(attempt, may_pass) if self.is_database else ()

    async def open(
        self, table: Table, may_drop: bool = False, names_table: bool = False
    ) -> tuple[Table, RowEncoder]:
        """Makes the table if need be. `--if-exists` applies the first time that this state meets it."""
        if not self.is_database:
            self.open_folder(table.name)
            return table, json_encoding(table, names_table and not self._segments)
        owned = self._state.get("tables", list[str], [])
        policy = "append" if table.name in owned and self._job.if_exists != "update" else self._job.if_exists

        async def attempt() -> tuple[Table, RowEncoder]:
            async with open_database(replace(self._job, if_exists=policy, force=True)) as database:
                await database.make_receipts()
                opened = await database.open(table, may_drop)
                await database.prepare()
                await database.commit()
            return opened

        self._tables[table.name], encoding = await self._status.persist(attempt, may_pass)
        self._state.set("tables", sorted({*owned, table.name}))
        return self._tables[table.name], encoding

    def encoding(self, columns: Sequence[Column]) -> RowEncoder:
        return row_encoding(self._job, columns)

    def write(self, folder: str, data: bytes) -> None:
        if data:
            self._records.setdefault(folder if self._segments else "", []).append(data)

    def load(self, steps: Sequence[TableData], origins: list[Unit]) -> None:
        targets = []
        for name, data, deletes in steps:
            table = self._tables[name]
            key = list(table.keys[0]) if self._job.if_exists == "update" else None
            targets.append(SavedRows(name, [column.name for column in table.columns], key, data, deletes))
        if origins:
            self._loads.append(Delivery(targets, origins))

    def post(self, requests: bytes, origins: list[Unit]) -> None:
        if origins:
            self._loads.append(Delivery([SavedRows("", [], None, requests)], origins))

    def reject(self, rejects: Sequence[Reject]) -> None:
        self._status.rejected.update(reject.reason for reject in rejects)
        self._status.progress.saw_rejects(rejects, self.locate)
        self.add_rejects(encode_rejects(rejects, self.locate))

    def add_rejects(self, lines: bytes) -> None:
        if lines:
            self._rejects.append(lines)

    def locate(self, place: int) -> tuple[str, int]:
        source, line = divmod(place, 1 << LINE_BITS)
        return self.names[source], line

    async def recover(self) -> None:
        if batch := self._state.get("batch", Batch | None, None):  # type: ignore[arg-type]
            await self._apply(batch, is_counted=False)
            self._state.unset("batch")

    async def commit(self, now: float, is_last: bool = False) -> None:
        state = self._state
        while True:
            batch = self._take_batch(now)
            if self._segments:
                self._segments.finish_old(math.inf if is_last else now)
            if batch.appends or batch.loads:
                state.set("batch", batch)
            if state.has_changes:
                state.set("now", now)
                await self._in_thread(state.commit)
            if not (batch.appends or batch.loads):
                break
            await self._apply(batch)
            state.unset("batch")
        if self._segments and self._segments.has_finished:
            await self._in_thread(self._segments.publish)
        self._status.checkpoint_at = time.monotonic()

    def _take_batch(self, now: float) -> Batch:
        batch = Batch(loads=self._loads)
        for folder, pieces in self._records.items():
            if self._segments:
                batch.appends += self._segments.appends(folder, b"".join(pieces), now)
            else:
                batch.appends.append(files.appending(self._job.output, b"".join(pieces)))
        if self._rejects:
            batch.appends.append(files.appending(self.rejects_path, b"".join(self._rejects)))
        if batch.loads:
            batch.number = self._state.get("number", int, 0) + 1
            self._state.set("number", batch.number)
        self._records, self._rejects, self._loads = {}, [], []
        return batch

    async def _apply(self, batch: Batch, is_counted: bool = True) -> None:
        for append in batch.appends:
            await self._append(append)
        if batch.loads:
            for load, unit, why in await self._status.persist(
                partial(self._store if self.is_database else self._post, batch)
            ):
                origin = batch.loads[load].origins[unit]
                self._state.stage("DELETE FROM claims WHERE key = ? AND digest = ?", origin.claims)
                self._status.written -= len(origin.places) * is_counted
                self.reject(
                    [
                        Reject(p, "refused", why, text)
                        for p, text in zip(origin.places, origin.texts, strict=True)
                    ]
                )

    async def _append(self, append: Append) -> None:
        path = os.fsdecode(append.path)
        if is_stream(path):
            stream = Stream(path)
            try:
                await stream.write([append.data])
            finally:
                await stream.close()
            return
        await self._in_thread(partial(files.apply, append))
        if path == os.path.abspath(self.rejects_path) and path not in self._claimed:
            self._claimed.add(path)
            with suppress(StreamerError):
                files.claim_file(path, self._cleanup)

    async def _store(self, batch: Batch) -> list[tuple[int, int, str]]:
        """Returns the refusals: each one's load, unit and reason."""
        owner = self._state.get("id", str, "")
        refusals: list[tuple[int, int, str]] = []

        async def refuse(load: int, refused: list[tuple[int, str]]) -> None:
            refusals.extend((load, unit, why) for unit, why in refused)

        async with open_database(self._job) as database:
            if (receipt := await database.claim_batch(owner, batch.number)) is not None:
                return msgspec.json.decode(
                    zlib.decompress(b85decode(receipt)), type=list[tuple[int, int, str]]
                )
            for index, load in enumerate(batch.loads):
                for target in load.targets:
                    database.assume(target.table, target.columns, target.key)
                await database.write(
                    [TableData(t.table, t.data, t.deletes) for t in load.targets], partial(refuse, index)
                )
            await database.keep_receipt(
                owner, b85encode(zlib.compress(msgspec.json.encode(refusals))).decode()
            )
            await database.commit()
        return refusals

    async def _post(self, batch: Batch) -> list[tuple[int, int, str]]:
        """Like `_store`, but a batch that is applied again is posted again."""
        from streamer.outputs.otlp.endpoint import open_endpoint

        async with open_endpoint(self._job) as endpoint:
            verdicts = [await endpoint.post(load.targets[0].data.splitlines()) for load in batch.loads]
        for load, verdict in zip(batch.loads, verdicts, strict=True):
            for first, spans, why in verdict.dropped:
                self._status.written -= spans
                self._status.rejected["refused"] += spans - 1
                self.reject(
                    [Reject(load.origins[first].places[0], "refused", why, load.origins[first].texts[0])]
                )
        return [(index, unit, why) for index, verdict in enumerate(verdicts) for unit, why in verdict.refused]

    async def _in_thread(self, work: Callable[[], None]) -> None:
        await self._status.persist(partial(to_thread.run_sync, work))
