"""Loading tables all or nothing.

A new table is filled under a staging name, over several connections, and renamed at the commit.
Tables that exist are changed in one transaction.
"""

import logging
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from streamer.engine.scratch import Scratch
from streamer.errors import DeniedError, StreamerError
from streamer.outputs.destination import Refuse, TableData
from streamer.outputs.sql.database import (
    RECEIPT_COLUMNS,
    RECEIPTS,
    Database,
    SqlDestination,
    TableLoad,
    column_clauses,
    key_clauses,
    require_previous,
)
from streamer.outputs.sql.mysql import types
from streamer.outputs.sql.mysql.address import Address, parse_address
from streamer.outputs.sql.mysql.connection import Connection, ServerError, literal, quote
from streamer.outputs.sql.mysql.statements import Statements
from streamer.outputs.sql.mysql.transaction import Transaction, execute_alone
from streamer.tables.columns import Column
from streamer.tables.encoders import SqlTuples
from streamer.tables.table import Stored, Table

log = logging.getLogger(__name__)

MAX_WRITERS = 4
_STAGING = re.compile(r"(_streamer_[0-9a-f]{16})_\d+")  # The first part is also the name of its owner's lock.
_NO_SUCH_TABLE, _ROW_TOO_LARGE = 1146, 1118
_BAD_DEFINITION = (
    1005,
    1059,
    1060,
    1069,
    1070,
    1071,
    1117,
    1166,
    1300,
)  # too many columns or keys, or a bad name


class MySql(Database):
    max_name = 64

    def __init__(self, destination: SqlDestination, cleanup: AsyncExitStack, tasks: TaskGroup) -> None:
        super().__init__(destination)
        job = destination.job
        self._address: Address = parse_address(job.output)
        self._cleanup = cleanup
        self._tasks = tasks
        self._owner = f"_streamer_{secrets.token_hex(8)}"
        self._staging: dict[str, str] = {}
        self._indexing: dict[str, str] = {}
        writers = job.writers or (
            MAX_WRITERS if job.cluster else min(MAX_WRITERS, max(1, job.worker_count()))
        )
        # Under `update` a later row must win, so batches are written in order.
        self._most_writers = 1 if job.if_exists == "update" else writers
        self._free_writers = anyio.Semaphore(self._most_writers)
        self._idle: list[Connection] = []

    async def connect(self) -> None:
        self._admin = await self._connect()  # for DDL, which would commit a transaction
        [(version, packet)] = await self._admin.rows("SELECT VERSION(), @@max_allowed_packet")
        self._collation = "utf8mb4_nopad_bin" if "mariadb" in version.lower() else "utf8mb4_0900_bin"
        self._statements = Statements(self._loads, self._staging, packet)
        journal = self._cleanup.enter_context(Scratch.temporary(self._job.temp_dir))
        self._transaction = Transaction(await self._connect(), journal)
        if not self._job.dry_run:
            await self._admin.execute(f"DO GET_LOCK('{self._owner}', 0)")
            await self._drop_abandoned()

    def storable(self, name: str) -> str:
        return re.sub("[\0\U00010000-\U0010ffff]", "_", name).rstrip()

    async def prepare(self) -> None:
        for _ in range(self._most_writers):
            await self._free_writers.acquire()
        await super().prepare()
        for sql in self._indexing.values():
            await self._admin.execute(sql)

    async def commit(self) -> None:
        try:
            await self._transaction.commit()
            if renames := [f"{staging} TO {quote(name)}" for name, staging in self._staging.items()]:
                await self._admin.execute(f"RENAME TABLE {', '.join(renames)}")
        except ServerError as error:
            if error.code and error.code < 2000:
                raise
            text = f"{error.text}, during the commit; each table is either loaded or as it was"
            raise ServerError(self._address, error.code, text) from None
        self._staging.clear()

    async def make_receipts(self) -> None:
        if not await self._describe(RECEIPTS):
            await self._admin.execute(
                f"CREATE TABLE IF NOT EXISTS {RECEIPTS} ({RECEIPT_COLUMNS}) ENGINE=InnoDB CHARACTER SET utf8mb4"
            )

    async def _claim_batch(self, owner: str, number: int) -> str | None:
        # Its lock makes us wait for a commit that a killed process may have left under way.
        sql = f"INSERT INTO {RECEIPTS} VALUES ({literal(owner)}, 0, '') ON DUPLICATE KEY UPDATE batch = batch"
        await self._transaction.execute([sql.encode()])
        where = f"WHERE job = {literal(owner)}"
        [(stored, refused)] = await self._transaction.rows(
            f"SELECT batch, refused FROM {RECEIPTS} {where} FOR UPDATE"
        )
        if stored >= number:
            return str(refused)
        require_previous(stored, number)
        await self._transaction.execute([f"UPDATE {RECEIPTS} SET batch = {number} {where}".encode()])
        return None

    async def _keep_receipt(self, owner: str, refused: str) -> None:
        sql = f"UPDATE {RECEIPTS} SET refused = {literal(refused)} WHERE job = {literal(owner)}"
        await self._transaction.execute([sql.encode()])

    async def drop_staging(self) -> None:
        """Does what it can. The next run drops whatever is left."""
        if self._staging:
            connection = Connection(self._address)
            with anyio.move_on_after(min(5, self._address.timeout), shield=True), suppress(ServerError):
                await connection.open()
                await connection.execute(f"DROP TABLE IF EXISTS {', '.join(self._staging.values())}")
            await connection.quit()

    async def _connect(self) -> Connection:
        connection = Connection(self._address)
        self._cleanup.push_async_callback(connection.quit)
        await connection.open()
        return connection

    async def _drop_abandoned(self) -> None:
        for (name,) in await self._admin.rows(r"SHOW TABLES LIKE '\_streamer\_%'"):
            staging = _STAGING.fullmatch(name)
            if staging and await self._admin.rows(f"SELECT IS_FREE_LOCK('{staging[1]}')") == [(1,)]:
                log.info("dropping %s, which an interrupted run left behind", name)
                await self._admin.execute(f"DROP TABLE IF EXISTS {name}")

    def _design(self, table: Table, names: Sequence[str]) -> list[Column]:
        return types.design(table, names)

    async def _describe(self, name: str) -> Stored | None:
        if name != self.storable(name) or len(name) > self.max_name:
            return None
        try:
            rows = await self._admin.rows(f"SHOW FULL COLUMNS FROM {quote(name)}")
        except ServerError as error:
            if error.code == _NO_SUCH_TABLE:
                return None
            raise
        [(engine, has_transactions), *_] = await self._admin.rows(
            "SELECT t.engine, e.transactions FROM information_schema.tables t "
            "LEFT JOIN information_schema.engines e ON e.engine = t.engine "
            f"WHERE t.table_schema = DATABASE() AND t.table_name = {literal(name)}"
        )
        if has_transactions != "YES":
            raise StreamerError(
                f'table "{name}" is {engine or "a view"}, without transactions, so a failed load could not be '
                "undone; use an InnoDB table"
            )
        columns = []
        for column, declared, collation, nullable, _, default, extra, *_ in rows:
            if not re.search("(VIRTUAL|STORED|PERSISTENT) GENERATED", extra):
                is_counter = "auto_increment" in extra
                required, has_default = nullable == "NO" and not is_counter, default is not None or is_counter
                found = types.column_of(column, declared, collation)
                columns.append(replace(found, required=required, has_default=has_default))
        keys: dict[str, tuple[str, ...]] = {}
        for _, is_plain, index, _, column, *_ in await self._admin.rows(f"SHOW INDEX FROM {quote(name)}"):
            if not int(is_plain):
                keys[index] = (*keys.get(index, ()), column)
        return Stored(tuple(columns), keys.pop("PRIMARY", ()), tuple(keys.values()))

    async def _cascades_to(self, name: str) -> list[str]:
        rows = await self._admin.rows(
            "SELECT DISTINCT constraint_schema, table_name FROM information_schema.referential_constraints "
            f"WHERE unique_constraint_schema = DATABASE() AND referenced_table_name = {literal(name)} "
            f"AND NOT (constraint_schema = DATABASE() AND table_name = {literal(name)}) "
            "AND delete_rule NOT IN ('NO ACTION', 'RESTRICT')"
        )
        any_row = "SELECT 1 FROM {}.{} LIMIT 1".format
        return [t for s, t in rows if await self._transaction.rows(any_row(quote(s), quote(t)))]

    async def _count(self, name: str, most: int = 1 << 62) -> int:
        rows = f"(SELECT 1 FROM {quote(name)} LIMIT {most}) AS some_rows" if most < 1 << 62 else quote(name)
        return int((await self._transaction.rows(f"SELECT COUNT(*) FROM {rows}"))[0][0])

    async def _clear(self, name: str) -> int:
        return await self._transaction.execute([f"DELETE FROM {quote(name)}".encode()])

    async def _create(self, load: TableLoad) -> None:
        staging = self._staging[load.table.name] = f"{self._owner}_{len(self._staging)}"
        columns, keys = column_clauses(load.table, quote), key_clauses(load.table, quote)
        if load.table.has_primary_key and not load.updates:
            # The keys are known to be unique, and InnoDB builds an index far faster than it inserts into
            # one at random. A counter stands in till then, since some servers insist on a primary key.
            changes = [f"DROP COLUMN {self._owner}", *(f"ADD {key}" for key in keys)]
            self._indexing[load.table.name] = f"ALTER TABLE {staging} DROP PRIMARY KEY, {', '.join(changes)}"
            keys = [f"{self._owner} BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY"]
        sql = (
            f"CREATE TABLE {staging} ({', '.join(columns + keys)}) "
            f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE {self._collation}"
        )
        try:
            await self._admin.execute(sql)
        except ServerError as error:
            if isinstance(error, DeniedError):
                del self._staging[load.table.name]
                self._indexing.pop(load.table.name, None)
            if error.code in _BAD_DEFINITION:
                raise StreamerError(f'MySQL cannot make table "{load.table.name}": {error.text}') from None
            if error.code != _ROW_TOO_LARGE:
                raise
            # InnoDB refuses about 200 text columns because some row might not fit. Such a row is refused.
            await self._admin.execute("SET innodb_strict_mode = OFF")
            try:
                await self._admin.execute(sql)
            except ServerError as error:
                if error.code not in (*_BAD_DEFINITION, _ROW_TOO_LARGE):
                    raise
                raise StreamerError(f'MySQL cannot make table "{load.table.name}": {error.text}') from None

    async def _add_columns(self, name: str, columns: Sequence[Column]) -> None:
        text = f" CHARACTER SET utf8mb4 COLLATE {self._collation}"
        clauses = [
            f"ADD {quote(column.name)} {column.sql}{text * (column.kind == 'text')}" for column in columns
        ]
        await self._admin.execute(f"ALTER TABLE {quote(name)} {', '.join(clauses)}")

    async def stored_trees(self, table: str, ids: Sequence[str]) -> list[str]:
        lists = (", ".join(map(literal, ids[at : at + 500])) for at in range(0, len(ids), 500))
        return [
            row[0]
            for own in lists
            for row in await self._admin.rows(f"SELECT tree FROM {quote(table)} WHERE id IN ({own})")
        ]

    async def _store(self, tables: Sequence[TableData], refuse: Refuse) -> None:
        if any(data.table not in self._staging for data in tables):
            for data in tables:  # Once the transaction has touched a new table, that cannot be altered.
                if sql := self._indexing.pop(data.table, None):
                    await self._admin.execute(sql)
            await self._statements.store(tables, self._transaction.execute, refuse)
        elif self._statements.has_oversized_line(
            tables
        ):  # Its refusal must come before later rows are judged.
            await self._free_writers.acquire()
            await self._store_staged(tables, refuse)
        else:
            await self._free_writers.acquire()
            self._tasks.start_soon(self._store_staged, tables, refuse)

    async def _store_staged(self, tables: Sequence[TableData], refuse: Refuse) -> None:
        connection = self._idle.pop() if self._idle else await self._connect()
        await self._statements.store(tables, partial(execute_alone, connection), refuse)
        self._idle.append(connection)
        self._free_writers.release()


class MySqlDestination(SqlDestination):
    def _encoder(self, bare: tuple[bool, ...]) -> SqlTuples:
        return SqlTuples(bare)

    @asynccontextmanager
    async def open(self, tables: Sequence[str]) -> AsyncIterator[MySql]:
        """Leaving without a commit rolls back and drops the staging tables."""
        async with (
            AsyncExitStack() as outer,
            AsyncExitStack() as connections,
            anyio.create_task_group() as tasks,
        ):
            database = MySql(self, connections, tasks)
            outer.push_async_callback(database.drop_staging)
            await database.connect()
            yield database
