"""Traces into a database: the trees are settled in a draft first, and then loaded."""

import sys
from collections.abc import Sequence
from functools import partial

from streamer.engine.chunks import cut_lines
from streamer.engine.context import Context
from streamer.engine.pipeline import run_grouped
from streamer.engine.pool import Call
from streamer.engine.protocols import GroupFormat, Source
from streamer.engine.scratch import Scratch
from streamer.engine.tally import Tally
from streamer.errors import StreamerError
from streamer.sinks.database import Database
from streamer.sinks.jsonl import Discard
from streamer.sinks.tables import Step
from streamer.tables.table import Table
from streamer.traces.rows import SPANS, TRACES, SourcedFormat, TreeRows, decode_sourced, tree_rows


class TraceTables:
    """The `traces` and `spans` tables of one database."""

    def __init__(self, database: Database, prefix: str, updates: bool, tally: Tally) -> None:
        self._database = database
        self._traces, self._spans = (table._replace(name=prefix + table.name) for table in (TRACES, SPANS))
        self._updates = updates
        self._tally = tally

    async def open(self) -> None:
        traces, traces_encoding = await self._database.open(self._traces)
        spans, spans_encoding = await self._database.open(self._spans)
        _require_exact_times(traces)
        _require_exact_times(spans)
        self._encodings = self._database.encoding(spans.columns[:1]), traces_encoding, spans_encoding

    def encoding(self, trees: bytes) -> Call[TreeRows]:
        return Call(tree_rows, trees, self._encodings, size=len(trees))

    async def write(self, trees: bytes, rows: TreeRows) -> None:
        if rows.unfit:
            why = "a time is outside the years 1 to 9999 in UTC"
            await self._refuse(trees, rows.unfit, [(index, why) for index in range(len(rows.unfit))])
        if rows.kept:
            old_spans = [Step(self._spans.name, rows.ids, deletes=True)] if self._updates else []
            steps = [Step(self._traces.name, rows.traces), *old_spans, Step(self._spans.name, rows.spans)]
            await self._database.write(steps, partial(self._refuse, trees, rows.kept))

    async def _refuse(self, trees: bytes, indexes: list[int], refused: list[tuple[int, str]]) -> None:
        lines = trees.splitlines()
        for unit, why in refused:
            tree = decode_sourced(lines[indexes[unit]])
            self._tally.take_back(len(tree.lines), tree.depth)
            await self._tally.reject(tree.rejects(f"the database refused the trace: {why}"))


def _require_exact_times(table: Table) -> None:
    for field, column in zip(table.fields, table.columns, strict=True):
        is_exact = column.kind == "text" or (column.kind == "datetime" and (column.fraction or 0) >= 6)
        if column.coerces or (field.type != "integer" and not is_exact):
            raise StreamerError(
                f'column "{column.name}" of table "{table.name}" is {column.sql}, which would change its values; '
                "use --table-prefix to get new tables"
            )


async def load_traces(
    context: Context, sources: Sequence[Source], format: GroupFormat, database: Database
) -> None:
    job, pool, tally, progress = context
    tables = TraceTables(database, job.table_prefix, job.if_exists == "update", tally)
    await tables.open()
    with Scratch.temporary(job.temp_dir) as draft:
        await run_grouped(context, sources, SourcedFormat(format), Discard(draft))
        progress.begin("loading", draft.size)
        cuts = cut_lines(draft.blocks(job.chunk_size), limit=sys.maxsize)
        async for trees, rows in pool.map((cut.data, tables.encoding(cut.data)) async for cut in cuts):
            await tables.write(trees, rows)
            progress.done += len(trees)
