"""What all databases share: which tables may be written, and how."""

import logging
import unicodedata
import zlib
from abc import ABC, abstractmethod
from base64 import b85decode, b85encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from streamer.engine.counters import Refusal
from streamer.errors import DeniedError, OutputError, StreamerError, UsageError
from streamer.job import Job, TracesJob
from streamer.outputs.destination import Destination, Refuse, TableData, Tables, Writer
from streamer.outputs.trace_tables import EVENTS, SPANS, TRACES, TraceTables, open_trace_tables
from streamer.tables.columns import Column
from streamer.tables.encoders import RowEncoder
from streamer.tables.naming import distinct, listed, match
from streamer.tables.table import Stored, Table, onto_stored

log = logging.getLogger(__name__)

# Where a daemon notes its last batch, and what of it was refused, in the batch's own transaction.
RECEIPTS = "_streamer_batches"
RECEIPT_COLUMNS = "job CHAR(32) NOT NULL PRIMARY KEY, batch BIGINT NOT NULL, refused LONGTEXT NOT NULL"


@dataclass
class TableLoad:
    table: Table
    updates: bool
    replaced: int = 0  # the rows that the table had

    @property
    def key_columns(self) -> list[str]:
        return [self.table.columns[at].name for at in self.table.keys[0]]


def _fold(name: str) -> str:
    """MySQL takes column names that differ in case or accents for the same."""
    return "".join(c for c in unicodedata.normalize("NFD", name) if not "\u0300" <= c <= "\u036f").casefold()


class SqlDestination(Destination):
    can_update = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._refuse_file_options()
        if isinstance(job, TracesJob) and job.emit == "otlp":
            raise UsageError("--emit otlp cannot go to a database")

    @property
    def trace_tables(self) -> list[str]:
        return [self.job.table_prefix + table.name for table in (TRACES, SPANS, EVENTS)]

    async def trace_encoder(self, tables: Tables) -> TraceTables:
        assert isinstance(self.job, TracesJob)
        opened = await open_trace_tables(self.job, tables)
        ids = self.row_encoder(opened.spans.table.columns[:1])
        return opened._replace(ids=ids, updates=self.job.if_exists == "update")

    def row_encoder(self, columns: Sequence[Column]) -> RowEncoder:
        return self._encoder(tuple(column.kind in ("integer", "number") for column in columns))

    @abstractmethod
    def _encoder(self, bare: tuple[bool, ...]) -> RowEncoder:
        """`bare` says for each column whether its values go without quotes."""


class Database(Writer, ABC):
    """All that it writes to one table is committed together."""

    max_name = 1 << 30

    def __init__(self, destination: SqlDestination) -> None:
        self._destination = destination
        self._job = destination.job
        self._loads: dict[str, TableLoad] = {}

    async def stored_names(self, table: str) -> Sequence[str]:
        stored = await self._describe(table)
        return [column.name for column in stored.columns] if stored else ()

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        if table.name != self.storable(table.name) or len(table.name) > self.max_name:
            raise UsageError(f'the database cannot have a table named "{table.name}"; name it with --table')
        names = distinct([self.storable(field.name) for field in table.fields], _fold, self.max_name)
        if stored := await self._describe(table.name):
            stored = await self._grown(table, stored, names) if table.may_grow else stored
            table = onto_stored(table, stored, names, may_drop)
            # A key that the database made up could be overwritten.
            if self._job.if_exists == "update" and table.keys:
                table = table.requiring(table.keys[0])
        else:
            table = table._replace(columns=tuple(self._design(table, names)))
        load = self._loads[table.name] = TableLoad(table, self._job.if_exists == "update")
        if load.updates:
            _require_key(load)
        if stored:
            await self._make_way(load)
        elif table.fields and not self._job.dry_run:
            await self._create(load)
        return table, self._destination.row_encoder(table.columns)

    def assume(self, table: str, columns: Sequence[str], key: Sequence[int] | None) -> None:
        known = Table(table, (), (tuple(key),) if key else (), columns=tuple(Column(c, "") for c in columns))
        self._loads[table] = TableLoad(known, updates=bool(key))

    async def write(self, tables: Sequence[TableData], refuse: Refuse) -> None:
        if not self._job.dry_run:
            await self._store(tables, refuse)

    async def prepare(self) -> None:
        for name, load in self._loads.items():
            if (
                load.replaced
                and not (self._job.force or load.table.may_shrink)
                and 2 * (rows := await self._count(name)) < load.replaced
            ):
                raise StreamerError(
                    f'table "{name}" has {load.replaced:,} rows and would be left with {rows:,}, '
                    "which looks like a broken export; use --force if it is right"
                )

    async def _grown(self, table: Table, stored: Stored, names: Sequence[str]) -> Stored:
        found = match(names, [column.name for column in stored.columns])
        lacking = [at for at, column in enumerate(found) if column is None]
        if required := [names[at] for at in lacking if table.fields[at].required]:
            raise StreamerError(
                f'table "{table.name}" has no column for {listed(required)}; use --table-prefix'
            )
        added = list(map(self._design(table, names).__getitem__, lacking))
        try:
            if added and not self._job.dry_run:
                await self._add_columns(table.name, added)
        except DeniedError as error:
            log.warning(
                'table "%s" goes without %s: %s', table.name, listed([own.name for own in added]), error
            )
            return stored
        return stored._replace(columns=(*stored.columns, *added))

    async def _make_way(self, load: TableLoad) -> None:
        name, policy = load.table.name, self._job.if_exists or "fail"
        if policy == "fail" and await self._count(name, most=1):
            raise OutputError(
                f'table "{name}" already has rows; choose --if-exists append, update or replace'
            )
        if policy == "replace" and await self._count(name, most=1):
            if followers := await self._cascades_to(name):
                raise StreamerError(
                    f'emptying table "{name}" would change {listed(followers)} through a foreign key; '
                    "use --if-exists update"
                )
            if not self._job.dry_run:
                load.replaced = await self._clear(name)

    def storable(self, name: str) -> str:
        return name.replace("\0", "_")

    async def claim_batch(self, owner: str, number: int) -> list[tuple[int, Refusal]] | None:
        if (receipt := await self._claim_batch(owner, number)) is None:
            return None
        stored = msgspec.json.decode(zlib.decompress(b85decode(receipt)), type=list[tuple[int, int, str]])
        return [(write, Refusal(unit, why)) for write, unit, why in stored]

    async def keep_receipt(self, owner: str, refusals: list[tuple[int, Refusal]]) -> None:
        stored = [(write, refusal.unit, refusal.why) for write, refusal in refusals]
        await self._keep_receipt(owner, b85encode(zlib.compress(msgspec.json.encode(stored))).decode())

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    async def make_receipts(self) -> None: ...

    @abstractmethod
    async def _claim_batch(self, owner: str, number: int) -> str | None:
        """Notes that this batch is being stored or, if it has been already, returns its receipt."""

    @abstractmethod
    async def _keep_receipt(self, owner: str, refused: str) -> None: ...

    @abstractmethod
    def _design(self, table: Table, names: Sequence[str]) -> list[Column]:
        """The columns of a new table."""

    @abstractmethod
    async def _describe(self, name: str) -> Stored | None:
        """Raises if the table is one that cannot be loaded all or nothing."""

    @abstractmethod
    async def _cascades_to(self, name: str) -> list[str]:
        """The other tables, with rows, that deleting from this one changes."""

    @abstractmethod
    async def _count(self, name: str, most: int = 1 << 62) -> int: ...

    @abstractmethod
    async def _clear(self, name: str) -> int:
        """Deletes all rows, and says how many there were."""

    @abstractmethod
    async def _create(self, load: TableLoad) -> None: ...

    @abstractmethod
    async def _add_columns(self, name: str, columns: Sequence[Column]) -> None:
        """Before anything else is done to the table."""

    @abstractmethod
    async def _store(self, tables: Sequence[TableData], refuse: Refuse) -> None: ...


def _require_key(load: TableLoad) -> None:
    table = load.table
    if not table.keys:
        raise UsageError(f'--if-exists update needs a key for table "{table.name}"; name one with --key')
    if stored := table.stored:
        indexes = [set(key) for key in (stored.primary_key, *stored.unique_keys)]
        if set(load.key_columns) not in indexes:
            raise UsageError(
                f'--if-exists update needs a unique index on {listed(load.key_columns)} in table "{table.name}"'
            )


def require_previous(stored: int, number: int) -> None:
    if stored < number - 1:
        raise StreamerError(
            f"the database has batch {stored} of this job and not {number - 1}, as if it was moved or restored; "
            "bring the right one back, or start again with new state and --if-exists replace"
        )


def column_clauses(table: Table, quote: Callable[[str], str]) -> list[str]:
    return [
        f"{quote(column.name)} {column.sql}{' NOT NULL' * field.required}"
        for column, field in zip(table.columns, table.fields, strict=True)
    ]


def key_clauses(table: Table, quote: Callable[[str], str]) -> list[str]:
    kinds = ["PRIMARY KEY" if table.has_primary_key and not n else "UNIQUE" for n in range(len(table.keys))]
    names = [", ".join(quote(table.columns[at].name) for at in key) for key in table.keys]
    return list(map("{} ({})".format, kinds, names))
