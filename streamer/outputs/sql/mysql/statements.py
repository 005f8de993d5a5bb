"""Rows to INSERT statements that fit in a packet, and a refused statement back to its rows."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from streamer.engine.counters import Refusal
from streamer.outputs.destination import Refuse, TableData
from streamer.outputs.sql.database import TableLoad
from streamer.outputs.sql.mysql.connection import ServerError, quote

Execute = Callable[[Sequence[bytes]], Awaitable[int]]

_SUBQUERY_HAS_ROWS = 1242
_PACKET_MARGIN = 64


class Statements:
    def __init__(self, loads: Mapping[str, TableLoad], staging: Mapping[str, str], max_packet: int) -> None:
        self._loads = loads
        self._staging = staging
        self._max_packet = max_packet

    def has_oversized_line(self, tables: Sequence[TableData]) -> bool:
        for table_data in tables:
            room = self._max_packet - _PACKET_MARGIN - sum(map(len, self._frame(table_data)))
            if len(table_data.data) > room and max(map(len, table_data.data.splitlines())) > room:
                return True
        return False

    async def store(self, tables: Sequence[TableData], execute: Execute, refuse: Refuse) -> None:
        """Splits a batch that is too large or is refused, down to the single units at fault."""
        frames = list(map(self._frame, tables))
        refused = []

        async def attempt(data: Sequence[bytes]) -> str | None:
            framed = zip(frames, (rows.rstrip(b",\n") for rows in data), strict=True)
            statements = [b"".join((head, rows, tail)) for (head, tail), rows in framed if rows]
            if max(map(len, statements)) > self._max_packet - _PACKET_MARGIN:
                return f"it is larger than the server's max_allowed_packet of {self._max_packet:,} bytes"
            try:
                await execute(statements)
            except ServerError as error:
                if not error.is_about_a_row:
                    raise
                is_collision = error.code == _SUBQUERY_HAS_ROWS
                return (
                    "it collides in a unique index with a row that has another key"
                    if is_collision
                    else error.text
                )
            return None

        async def narrow(start: int, stop: int, why: str) -> None:
            if stop - start == 1:
                refused.append(Refusal(start, why))
                return
            size = -((start - stop) // 8)
            for first in range(start, stop, size):
                last = min(first + size, stop)
                if again := await attempt([b"".join(own[first:last]) for own in lines]):
                    await narrow(first, last, again)

        if why := await attempt([table_data.data for table_data in tables]):
            lines = [table_data.data.splitlines(keepends=True) for table_data in tables]
            await narrow(0, len(lines[0]), why)
        if refused:
            await refuse(refused)

    def _frame(self, table_data: TableData) -> tuple[bytes, bytes]:
        """What comes before and after the rows."""
        load = self._loads[table_data.table]
        table = self._staging.get(table_data.table) or quote(table_data.table)
        names = [quote(column.name) for column in load.table.columns]
        if table_data.deletes:
            return f"DELETE FROM {table} WHERE {names[0]} IN (".encode(), b")"
        head = f"INSERT INTO {table} ({', '.join(names)}) VALUES ".encode()
        if not load.updates:
            return head, b""
        # ON DUPLICATE KEY also fires on another unique index, and on a key that is equal only by its
        # collation. That would overwrite another row, so then a subquery fails the statement.
        key = list(map(quote, load.key_columns))
        same_key = " AND ".join(f"CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)" for name in key)
        failure = f"(SELECT {key[0]} UNION ALL SELECT {key[0]})"
        guard = f"{key[0]} = IF({same_key}, {key[0]}, {failure})"
        changes = [guard, *(f"{name} = VALUES({name})" for name in names if name not in key)]
        return head, f" ON DUPLICATE KEY UPDATE {', '.join(changes)}".encode()
