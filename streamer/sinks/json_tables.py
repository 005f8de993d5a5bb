"""Tables as JSON Lines: all in one stream, or a file each in a folder."""

from collections.abc import Callable, Mapping, Sequence

from streamer.engine.protocols import Sink
from streamer.sinks.tables import Refuse, Step
from streamer.tables.encodings import Encoding, JsonObjects
from streamer.tables.naming import distinct
from streamer.tables.table import Table
from streamer.tables.values import NUMERIC

_MAX_OPEN_FILES = 50


class JsonTables:
    """`paths` gives each table's file. Tables are written one after another."""

    def __init__(self, paths: Mapping[str, str], open_sink: Callable[[str], Sink]) -> None:
        self._paths = paths
        self._open_sink = open_sink
        self._is_shared = len(set(paths.values())) < len(paths)
        self._sinks: dict[str, Sink] = {}
        self._unprepared: list[Sink] = []

    async def stored_names(self, table: str) -> Sequence[str]:
        return ()

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, Encoding]:
        names = [field.name for field in table.fields]
        bare = tuple(field.type in (*NUMERIC, "boolean") for field in table.fields)
        if self._is_shared:
            return table, JsonObjects(tuple(distinct(["_table", *names])), bare, table.name)
        return table, JsonObjects(tuple(names), bare)

    async def write(self, steps: Sequence[Step], refuse: Refuse) -> None:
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
