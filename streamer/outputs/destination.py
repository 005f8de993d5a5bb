"""What a job needs from a sink that holds tables."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from streamer.tables.encoders import RowEncoder
from streamer.tables.table import Table


class TableData(NamedTuple):
    """Encoded lines for one table."""

    table: str
    data: bytes
    deletes: bool = False  # then each line holds a value of the table's first column


# Takes the units that the database would not have, by their index, each with its reason.
Refuse = Callable[[list[tuple[int, str]]], Awaitable[None]]


class TableSink(Protocol):
    """Call `open` for each table, `write` any number of times, then `prepare` and `commit`."""

    async def stored_names(self, table: str) -> Sequence[str]:
        """The columns that a table of this name has already."""

    async def begin(self, table: str) -> None:
        """An input of this table is about to be read. Earlier ones may not have ended yet."""
        return

    async def end(self, table: str) -> None:
        """An input of this table has been read whole, and its rows have been given to `write`."""
        return

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        """Returns the table as it will be stored. `may_drop` lets that leave fields out."""

    async def write(self, steps: Sequence[TableData], refuse: Refuse) -> None:
        """Line i of every step makes unit i, which is stored or refused whole.

        For a table with rules of its own, `refuse` is called before this returns.
        """

    async def prepare(self) -> None: ...

    async def commit(self) -> None: ...
