"""Following CSV files row by row."""

import logging
import math
import os
from collections.abc import Iterator
from functools import partial
from itertools import compress

import msgspec
from anyio import to_thread

from streamer.engine.ordered import HEAD_BYTES, undecodable
from streamer.engine.pool import PoolCall
from streamer.engine.protocols import RecordParser
from streamer.engine.records import Lines, Parsed
from streamer.errors import OutputError, StreamerError
from streamer.job import CsvJob
from streamer.outputs.destination import TableData
from streamer.runners.binding import Binder, OpenTable, key_reject, load_resources, resource_for
from streamer.runners.daemon.batch import Unit
from streamer.runners.daemon.follower import Follower
from streamer.runners.daemon.state import State
from streamer.runners.headers import read_layout
from streamer.runners.plan import stem
from streamer.sources.discovery import is_table
from streamer.sources.tail.followed import FollowedFile, TailChunk
from streamer.sources.tail.stdin import StdinTailer
from streamer.sources.tail.watch import earlier_names
from streamer.tables.cells import RecordText
from streamer.tables.encoders import split_rows
from streamer.tables.header import Layout
from streamer.tables.keys import CLAIM_BYTES, NO_KEY, KeySet
from streamer.tables.parser import Rows
from streamer.tables.table import Table

log = logging.getLogger(__name__)

_LINES_THAT_SETTLE_A_HEADER = 200
_MOST_FILES = 200  # in one round


class _StoredClaims:
    """One key's claims, in the state. Those of the current round are held here until they are saved."""

    def __init__(self, state: State, name: str) -> None:
        self.name = name
        self.new: dict[bytes, bytes] = {}
        self._state = state

    def get(self, claim: bytes) -> bytes | None:
        rows = self._state.query(
            "SELECT claim FROM claims WHERE key = ? AND digest = ?", self.name, claim[:16]
        )
        return self.new.get(claim[:16]) or next((claim[:16] + rest for (rest,) in rows), None)

    def add_free(self, claims: bytes) -> Iterator[int]:
        for index, at in enumerate(range(0, len(claims), CLAIM_BYTES)):
            if self.get(claim := claims[at : at + CLAIM_BYTES]):
                yield index
            elif claim[:16] != NO_KEY:
                self.new[claim[:16]] = claim

    def remove(self, claim: bytes) -> None:
        self.new.pop(claim[:16], None)

    def save(self) -> None:
        self._state.stage(
            "INSERT INTO claims VALUES (?, ?, ?)", ((self.name, k, c[16:]) for k, c in self.new.items())
        )
        self.new = {}


class RowFollower(Follower):
    job: CsvJob

    async def start(self) -> None:
        await super().start()
        job = self.job
        is_one_file = len(job.input) == 1 and (
            job.input[0] == "-" or (is_table(job.input[0]) and not set(job.input[0]) & set("*?["))
        )
        self._resources = load_resources(job)
        self._claims: dict[str, list[_StoredClaims]] = {}
        self._binder = Binder(
            job,
            partial(self.committer.open, names_table=job.table is None and not is_one_file),
            self._new_keys,
        )
        self._bound: dict[int, tuple[Layout, OpenTable, RecordParser[Rows]]] = {}
        self._tried: dict[int, int] = {}  # the size at which a file's header was last in doubt

    def needs_names_since(self, now: float) -> float:
        self._bound = {id: bound for id, bound in self._bound.items() if id in self.tailer.tracks}
        self._tried = {id: size for id, size in self._tried.items() if id in self.tailer.tracks}
        return -math.inf if self.state.get("has_keys", bool, False) else now

    async def process(self, due: list[FollowedFile], now: float) -> bool:
        calls: list[tuple[TailChunk, Lines, PoolCall[Parsed[Rows]]]] = []
        room, has_read = self.pool.window * self.job.chunk_size, False
        for track in sorted(due, key=lambda track: (track.mark.stamp.modified, track.mark.id)):
            try:
                if not await self._bind(track, now):
                    continue
            except StreamerError as error:
                self._put_aside(track, error)
                continue
            if ignored := self._binder.ignored.pop(track.name, None):
                log.info("left out of %s: %s", track.name, ", ".join(ignored))
            layout, _, parser = self._bound[track.mark.id]
            if not (piece := await to_thread.run_sync(self._after_header, track, layout, now)):
                continue
            has_read = True
            if piece.too_long:
                self.reject_too_long(piece)
                track.advance(piece, now)
            else:
                lines = self.lines_of(piece)
                calls.append(
                    (
                        piece,
                        lines,
                        await self.pool.submit(
                            PoolCall(parser.parse, lines, piece.is_last, size=len(lines.data))
                        ),
                    )
                )
                if (room := room - len(lines.data)) <= 0 or len(calls) >= _MOST_FILES:
                    break
        for piece, lines, call in calls:
            self._take(piece, lines, await call.result(), now)
        for claims in self._claims.values():
            for stored in claims:
                stored.save()
        return has_read and any(self.tailer.is_due(track, now) for track in due)

    def _after_header(self, track: FollowedFile, layout: Layout, now: float) -> TailChunk | None:
        while (piece := self.tailer.peek(track, self.job.chunk_size, now)) and piece.line <= layout.lines:
            track.advance(piece, now, layout.lines - piece.line + 1)
        return piece

    def _take(self, piece: TailChunk, lines: Lines, parsed: Parsed[Rows], now: float) -> None:
        track = piece.track
        if parsed.is_undecodable:
            self._put_aside(track, undecodable(track.name, piece.line + parsed.lines, self.job.encoding))
            return
        track.advance(piece, now, None if parsed.consumed == len(lines.data) else parsed.lines)
        self.reject(parsed.rejects, parsed.good)
        target, rows = self._bound[track.mark.id][1], parsed.result
        text, is_kept = RecordText(lines, rows.stops), [True] * len(rows.starts)
        lost = target.keys.claim(rows.claims) if rows.claims else []
        self.committer.reject(
            [key_reject(target.table, text, rows.starts[loser.row], loser) for loser in lost]
        )
        for loser in lost:
            is_kept[loser.row] = False
        self.status.written += len(is_kept) - len(lost)
        data = b"".join(compress(split_rows(rows.data), is_kept)) if lost else rows.data
        target.show(self.status.progress, data)
        if not self.committer.is_database:
            self.committer.write(target.table.name, data)
            return
        names, origins = [stored.name for stored in self._claims[target.table.name]], []
        for row in compress(range(len(is_kept)), is_kept):
            record = text.reject(rows.starts[row], "refused", "")
            digests = [claims[row * CLAIM_BYTES : row * CLAIM_BYTES + 16] for claims in rows.claims]
            origins.append(Unit([record.place], [record.text], list(zip(names, digests, strict=True))))
        self.committer.load([TableData(target.table.name, data)], origins)

    async def _bind(self, track: FollowedFile, now: float) -> bool:
        """Finds a file's header and table. Says whether it has enough lines for that yet."""
        mark, job = track.mark, self.job
        if mark.id in self._bound:
            return True
        base = os.path.basename(track.name)
        base = next(
            (name for name in sorted(earlier_names(base)) if is_table(name) and not is_table(base)), base
        )
        name, resource = (
            job.table_prefix + (job.table or stem(base)),
            resource_for(base, job.table, self._resources),
        )
        headers = self.state.get("headers", dict[str, Layout], {})
        # Without a schema, the first file set its columns.
        if name in headers and name not in self._binder.targets:
            await self._binder.bind(track.name, headers[name], name, resource)
        if not mark.note:
            is_settled = track.is_final or self.tailer.surveyed_at - track.active_at >= job.settle
            if self._tried.get(mark.id) == mark.size and not is_settled:
                return False
            self._tried[mark.id] = mark.size
            head = await to_thread.run_sync(
                self.tailer.head, track, HEAD_BYTES + 1000 * (job.skip_lines or 0)
            )
            if not (track.is_final and len(head) == mark.size):
                head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
            lines = sum(bool(line.strip()) for line in head.splitlines()[job.skip_lines or 0 :])
            if lines < (1 if job.no_header or track.is_final else 2):
                if track.is_final and head:
                    self._skip(track, now)
                return False
            try:
                text = (
                    self.lines_of(TailChunk(track, 1, head)).data.decode("utf-8-sig", "replace").lstrip("\0")
                )
                expected = self._binder.expected(name, resource) or await self.committer.stored_names(name)
                layout = read_layout(job, track.name, text, expected, resource and resource.delimiter)
                if not layout.names and track.is_final:
                    self._skip(track, now)
                if not layout.names or (layout.lines >= len(head.splitlines()) and not is_settled):
                    return False
                self._bound[mark.id] = layout, *await self._binder.bind(track.name, layout, name, resource)
            except StreamerError as error:
                if isinstance(error, OutputError) or is_settled or lines >= _LINES_THAT_SETTLE_A_HEADER:
                    raise
                return False
            mark.note = msgspec.msgpack.encode(layout)
            self.tailer.changed.add(track)
            self.state.set("headers", {name: layout} | headers)
            return True
        layout = self.state.decode(mark.note, Layout)
        self._bound[mark.id] = layout, *await self._binder.bind(track.name, layout, name, resource)
        return True

    def _skip(self, track: FollowedFile, now: float) -> None:
        """For a file that ended with nothing in it."""
        while piece := self.tailer.peek(track, self.job.chunk_size, now):
            track.advance(piece, now)

    def _put_aside(self, track: FollowedFile, error: StreamerError) -> None:
        if isinstance(self.tailer, StdinTailer) or isinstance(error, OutputError):
            raise error
        track.put_aside(str(error).removeprefix(f"{track.name}: "))
        self.status.files_set_aside = self.tailer.set_aside

    def _new_keys(self, table: Table) -> KeySet:
        names = [
            msgspec.json.encode([table.name, *(table.fields[at].name for at in key)]).decode()
            for key in table.keys
        ]
        self._claims[table.name] = [_StoredClaims(self.state, name) for name in names]
        if names:
            self.state.set("has_keys", True)
        return KeySet(self._claims[table.name])
