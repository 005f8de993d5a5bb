"""A connection to a SQLite file, and running one statement for many rows."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from streamer.kernel import kernel_in_use

_VALUES_AT_ONCE = 999
_LEAST_COMPILED = 16 << 10  # bytes; Python keeps its statements, while the kernel prepares them each time
_decode_rows = msgspec.json.Decoder(list[tuple[Any, ...]]).decode

Statement = Callable[[int], str]  # for so many rows


class Connection(sqlite3.Connection):
    handle = 0  # for the kernel, where that can be used

    def run(self, statement: Statement, width: int, data: bytes) -> tuple[int, int]:
        """Takes `JsonArrays`, and gives the rows read and those changed. A statement costs more than a row."""
        many = max(1, _VALUES_AT_ONCE // width)
        if self.handle and len(data) > _LEAST_COMPILED:
            from streamer.outputs.sql.sqlite._kernel import insert

            return insert(self.handle, statement(1).encode(), statement(many).encode(), width, many, data)
        rows = _decode_rows(b"[" + data.rstrip(b",\n") + b"]")
        whole, changed = len(rows) - len(rows) % many, 0
        if whole:
            values = (list(chain.from_iterable(rows[at : at + many])) for at in range(0, whole, many))
            changed = self.executemany(statement(many), values).rowcount
        return len(rows), changed + self.executemany(statement(1), rows[whole:]).rowcount


def connect(path: str, timeout: float) -> Connection:
    def plain() -> Connection:
        return sqlite3.connect(
            path, timeout=timeout, isolation_level=None, check_same_thread=False, factory=Connection
        )

    if kernel_in_use() == "compiled":
        with suppress(ImportError):
            from streamer.outputs.sql.sqlite._kernel import with_handle

            connection, handle = with_handle(plain)
            connection.handle = handle
            return connection
    return plain()
