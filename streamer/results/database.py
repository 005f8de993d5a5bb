"""Reads back an output that is a database, which does the filtering and paging itself.

A *tree* is a trace's JSON, which the table of traces has in its `tree` column. The *catalog* spells SQL for one kind
of database, and runs it. A page of traces starts next to a given trace, its *neighbour* (heads.py).
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any

from streamer.errors import StreamerError, UsageError
from streamer.names import display_name
from streamer.outputs.sql.database import is_internal_table
from streamer.outputs.sql.destination import SqlDestination
from streamer.results.blocks import Block, json_text
from streamer.results.heads import TracePage, TraceQuery, head_of
from streamer.results.output import TRACES, TREE_COLUMNS, Output, RowPage
from streamer.results.tally import ALL_TRACES
from streamer.tables.encoding.numbers import sql_time
from streamer.traces.objects import trace_of

_SPAN_BYTES = 200  # about what a span takes in a tree's JSON
_IDS_AT_ONCE = 10_000
_with_trailing_zeros = re.compile(r"(?P<digits>-?[0-9]+\.[0-9]*?)0+").fullmatch
_TRUE = "1 = 1"  # the SQL condition that every row meets


class DatabaseOutput(Output):
    """Reads one snapshot of a database until it is closed. It runs the async driver in an event loop of its own."""

    def __init__(self, destination: SqlDestination, prefix: str | None) -> None:
        super().__init__(display_name(destination.job.output), prefix)
        self._runner = asyncio.Runner()
        self._cleanup = AsyncExitStack()
        self._trace_columns: set[str] = set()  # `_trace_table` fills it.
        try:
            self._catalog = self._run(self._cleanup.enter_async_context(destination.read()))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._runner:
            self._run(self._cleanup.aclose())

    def tables(self) -> list[str]:
        return sorted(name for name in self._run(self._catalog.tables()) if not is_internal_table(name))

    def rows(self, table: str, search: str = "", offset: int = 0, size: int = 0) -> RowPage:
        catalog = self._catalog
        stored = self._run(catalog.describe(table))
        if not stored:
            raise UsageError(f'{self.name} has no table "{table}"')
        sql_table = self._run(catalog.locate(table))
        names = [column.name for column in stored.columns]
        texts = [catalog.as_text(catalog.quote(name)) for name in names]
        where = ""
        if search:
            has_search = [catalog.contains(text, search, ignores_case=True) for text in texts]
            if number := _with_trailing_zeros(search):  # SQLite stores 8.50 as 8.5.
                shortest = number["digits"].removesuffix(".")
                has_search += [f"{text} = {catalog.literal(shortest)}" for text in texts]
            where = f" WHERE {catalog.any_of(has_search)}"
        [(total,)] = self._query(f"SELECT COUNT(*) FROM {sql_table}{where}")
        if not size:
            return RowPage(names, rows=[], total=total)
        # Pages need a stable order: by the primary key, or else by any hidden columns in whose order rows are stored.
        key = ", ".join(f"t.{catalog.quote(name)}" for name in stored.primary_key) or catalog.row_order
        order = f" ORDER BY {key}" if key else ""
        sql = f"SELECT {', '.join(texts)} FROM {sql_table} t{where}{order} LIMIT {size} OFFSET {offset}"
        return RowPage(names, list(map(list, self._query(sql))), total)

    def has_traces(self) -> bool:
        return bool(self._trace_table)

    def trees(self, size: int) -> Iterator[Block]:
        """Yields the trees in the order that they are stored in.

        Trees differ too much in size to fetch a fixed number at a time. So their span counts are fetched first, to
        make each block about `size` bytes.
        """
        # `row_number` is a hidden column, such as SQLite's rowid.
        key_column = self._catalog.row_number or "id"
        table = self._trace_table
        is_unread = _TRUE  # the SQL condition for the rows after the last block
        while upcoming := self._query(
            f"SELECT {key_column}, span_count FROM {table} WHERE {is_unread} ORDER BY 1 LIMIT {_IDS_AT_ONCE}"
        ):
            block_spans = 0
            for rows_seen, (key, span_count) in enumerate(upcoming, 1):
                block_spans += span_count
                is_block_full = block_spans * _SPAN_BYTES >= size
                if is_block_full or rows_seen == len(upcoming):
                    last_key = key if isinstance(key, int) else self._catalog.literal(key)
                    trees = self._query(
                        f"SELECT tree FROM {table} WHERE {is_unread} AND {key_column} <= {last_key}"
                    )
                    yield Block.of(self.name, "\n".join([*(tree for (tree,) in trees), ""]).encode())
                    is_unread = f"{key_column} > {last_key}"
                    block_spans = 0

    def find(self, id: str) -> list[bytes]:
        return self._trees_where(f"id = {self._catalog.literal(id)}")

    def traces(self, query: TraceQuery) -> TracePage:
        if not self._trace_table:
            return TracePage(heads=[], offset=0, total=0)
        # The table has only the root's times, and SQL can apply only the plainest filters.
        if query.order == "slowest" or (query.selection and not query.selection.is_by_service_and_errors):
            return super().traces(query)
        matches = f"FROM {self._trace_table} WHERE {self._match_condition(query)}"
        is_beyond = self._beyond_condition(query)
        [(total, beyond)] = self._query(f"SELECT COUNT(*), COUNT(CASE WHEN {is_beyond} THEN 1 END) {matches}")
        # The traces nearest to the neighbour are fetched first. For the page before it, that is the reverse order.
        direction = "ASC" if query.is_before else "DESC"
        order = f"start_time {direction}, id {direction}"
        ids = self._query(f"SELECT id {matches} AND {is_beyond} ORDER BY {order} LIMIT {query.size}")
        if query.is_before:
            ids.reverse()
        heads = [head_of(trace_of(line)) for (id,) in ids for line in self.find(id)]
        return query.page(heads, beyond, total)

    def _match_condition(self, query: TraceQuery) -> str:
        """Returns the SQL condition that a trace passes a query's filters."""
        catalog = self._catalog
        conditions = [_TRUE]
        criteria = query.selection.criteria if query.selection else ALL_TRACES
        if criteria.only_failed:
            has_column = "error" in self._trace_columns  # An older table may lack the column.
            conditions.append("error" if has_column else catalog.contains("tree", '"error":true'))
        if criteria.service is not None:
            of_call = b'"service":"%b","span":' % json_text(criteria.service)
            conditions.append(catalog.contains("tree", of_call.decode()))
        if query.search:
            conditions.append(catalog.contains("tree", json_text(query.search).decode(), ignores_case=True))
        return " AND ".join(conditions)

    def _beyond_condition(self, query: TraceQuery) -> str:
        """Returns the SQL condition that a trace is on the page's side of the neighbour, by its start and then id."""
        if not query.neighbour:
            return _TRUE
        value, id = query.neighbour
        sql_value = self._catalog.literal(sql_time(value))
        sql_id = self._catalog.literal(id)
        sign = ">" if query.is_before else "<"
        return f"(start_time {sign} {sql_value} OR start_time = {sql_value} AND id {sign} {sql_id})"

    def _trees_with(self, text: bytes) -> list[bytes]:
        return self._trees_where(self._catalog.contains("tree", text.decode()))

    def _trees_where(self, condition: str) -> list[bytes]:
        if not self._trace_table:
            return []
        return [
            tree.encode()
            for (tree,) in self._query(f"SELECT tree FROM {self._trace_table} WHERE {condition}")
        ]

    @cached_property
    def _trace_table(self) -> str:
        """The job's table of traces, as SQL names it. It is empty if there is none."""
        names = self.tables() if self._prefix is None else [self._prefix + TRACES]
        columns_by_table = {}
        for name in names:
            if name.endswith(TRACES) and (stored := self._run(self._catalog.describe(name))):
                columns = {column.name for column in stored.columns}
                if columns >= TREE_COLUMNS:
                    columns_by_table[name] = columns
        chosen = self._choose_trace_table(list(columns_by_table))
        if not chosen:
            return ""
        self._trace_columns = columns_by_table[chosen]
        return str(self._run(self._catalog.locate(chosen)))

    def _query(self, sql: str) -> list[tuple[Any, ...]]:
        return list(self._run(self._catalog.query(sql)))

    def _run(self, awaitable: Any) -> Any:
        """Blocks until an awaitable is done, and returns its result.

        The driver's errors say "cannot write to", which is changed to "cannot read".
        """
        # The result is passed through a list, and not returned from the task. Running a task in asyncio.Runner calls
        # `repr` on its result, which is slow if that is large.
        results = []

        async def run() -> None:
            results.append(await awaitable)

        try:
            self._runner.run(run())
        except StreamerError as error:
            raise StreamerError(str(error).replace("cannot write to", "cannot read", 1)) from None
        return results[0]
