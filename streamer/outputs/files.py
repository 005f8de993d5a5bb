"""Tables as JSON Lines: all in one stream, or a file each in a folder, or handed to Python code."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from streamer.engine.protocols import Sink
from streamer.outputs.destination import Refuse, TableData, TableSink
from streamer.tables.encoders import JsonObjects, RowEncoder
from streamer.tables.naming import distinct
from streamer.tables.table import Table
from streamer.tables.values import NUMERIC

_MAX_OPEN_FILES = 50


def json_encoding(table: Table, names_table: bool = False) -> RowEncoder:
    names = [field.name for field in table.fields]
    bare = tuple(field.type in (*NUMERIC, "boolean") for field in table.fields)
    if names_table:
        return JsonObjects(tuple(distinct(["_table", *names])), bare, table.name)
    return JsonObjects(tuple(names), bare)


class JsonTables(TableSink):
    """`paths` gives each table's file. Tables are written one after another."""

    def __init__(self, paths: Mapping[str, str], open_sink: Callable[[str], Sink]) -> None:
        self._paths = paths
        self._open_sink = open_sink
        self._is_shared = len(set(paths.values())) < len(paths)
        self._sinks: dict[str, Sink] = {}
        self._unprepared: list[Sink] = []

    async def stored_names(self, table: str) -> Sequence[str]:
        return ()

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        return table, json_encoding(table, self._is_shared)

    async def write(self, steps: Sequence[TableData], refuse: Refuse) -> None:
        for table, data, _ in steps:
            await (await self._sink(table)).write([data])

    async def prepare(self) -> None:
        for table in self._paths:
            await self._sink(table)
        while self._unprepared:
            await self._unprepared.pop().prepare()

    async def commit(self) -> None:
        for sink in self._sinks.values():
            await sink.commit()

    async def _sink(self, table: str) -> Sink:
        if (path := self._paths[table]) not in self._sinks:
            if len(self._unprepared) >= _MAX_OPEN_FILES:  # A prepared file holds no descriptor.
                await self._unprepared.pop(0).prepare()
            self._sinks[path] = self._open_sink(path)
            self._unprepared.append(self._sinks[path])
        return self._sinks[path]


class HandedTables(TableSink):
    """Gives each batch to `take`, with the name of its table."""

    def __init__(
        self,
        take: Callable[[str, bytes], Awaitable[None]],
        begin: Callable[[str], Awaitable[None]] | None = None,
        end: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        self._take, self._begin, self._end = take, begin, end

    async def stored_names(self, table: str) -> Sequence[str]:
        return ()

    async def begin(self, table: str) -> None:
        if self._begin:
            await self._begin(table)

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        return table, json_encoding(table)

    async def write(self, steps: Sequence[TableData], refuse: Refuse) -> None:
        for table, data, _ in steps:
            await self._take(table, data)

    async def end(self, table: str) -> None:
        if self._end:
            await self._end(table)

    async def prepare(self) -> None:
        pass

    async def commit(self) -> None:
        pass
