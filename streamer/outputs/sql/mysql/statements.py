"""Rows to LOAD DATA, or to INSERT statements that fit in a packet."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from streamer.outputs.destination import TableData
from streamer.outputs.sql.mysql.catalog import quote
from streamer.outputs.sql.narrowing import Fault
from streamer.outputs.sql.server import fault_of

Execute = Callable[[Sequence[bytes], Sequence[int]], Awaitable[int]]  # as `Transaction.execute`

_PACKET_MARGIN, _LEAST_LOADED = 64, 64 << 10
_AS_TUPLES = "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\\'' LINES STARTING BY '(' TERMINATED BY '),'"


class Statements:
    def __init__(self, staging: Mapping[str, str], max_packet: int) -> None:
        self.loadable: set[str] = set()  # the tables for which LOAD DATA does just what INSERT does
        self._staging = staging
        self._max_packet = max_packet

    def has_oversized_line(self, tables: Sequence[TableData]) -> bool:
        for table_data in tables:
            room = self._max_packet - _PACKET_MARGIN - sum(map(len, self._frame(table_data)))
            if len(table_data.data) > room and max(map(len, table_data.data.splitlines())) > room:
                return True
        return False

    async def attempt(self, execute: Execute, tables: Sequence[TableData]) -> Fault | None:
        """LOAD DATA turns errors into warnings. One that has any is undone, and INSERT then finds the fault."""
        is_large = sum(len(own.data) for own in tables) > _LEAST_LOADED
        if is_large and all(own.table in self.loadable and not own.key for own in tables):
            loads = [] if self.has_oversized_line(tables) else list(map(self._load, tables))
            if loads and not await fault_of(execute(loads, [0] * len(loads))):
                return None
        framed = ((*self._frame(own), own.data.rstrip(b",\n")) for own in tables)
        statements = [b"".join((head, rows, tail)) for head, tail, rows in framed if rows]
        if max(map(len, statements)) > self._max_packet - _PACKET_MARGIN:
            return Fault(f"it is larger than the server's max_allowed_packet of {self._max_packet:,} bytes")
        return await fault_of(execute(statements, ()))

    def _load(self, own: TableData) -> bytes:
        table, names = self._staging.get(own.table) or quote(own.table), ", ".join(map(quote, own.columns))
        sql = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 {_AS_TUPLES} ({names})"
        return b"\0".join((sql.encode(), own.data))

    def _frame(self, table_data: TableData) -> tuple[bytes, bytes]:
        """What comes before and after the rows."""
        table = self._staging.get(table_data.table) or quote(table_data.table)
        names = list(map(quote, table_data.columns))
        if table_data.deletes:
            return f"DELETE FROM {table} WHERE {names[0]} IN (".encode(), b")"
        head = f"INSERT INTO {table} ({', '.join(names)}) VALUES ".encode()
        if not table_data.key:
            return head, b""
        # ON DUPLICATE KEY also fires on another unique index, and on a key that is equal only by its
        # collation. That would overwrite another row, so then a subquery fails the statement.
        key = list(map(quote, table_data.key))
        same_key = " AND ".join(f"CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)" for name in key)
        failure = f"(SELECT {key[0]} UNION ALL SELECT {key[0]})"
        guard = f"{key[0]} = IF({same_key}, {key[0]}, {failure})"
        changes = [guard, *(f"{name} = VALUES({name})" for name in names if name not in key)]
        return head, f" ON DUPLICATE KEY UPDATE {', '.join(changes)}".encode()
