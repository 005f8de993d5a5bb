"""Traces into a database: the trees are settled in a draft first, and then loaded."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

from streamer.engine.chunks import cut_lines
from streamer.engine.context import Context
from streamer.engine.pipeline import run_grouped
from streamer.engine.pool import Call
from streamer.engine.protocols import GroupFormat, Source
from streamer.engine.scratch import Scratch
from streamer.errors import StreamerError
from streamer.job import Job
from streamer.sinks.database import Database
from streamer.sinks.jsonl import Discard
from streamer.sinks.tables import Step
from streamer.tables.columns import Column
from streamer.tables.encodings import Encoding
from streamer.tables.table import Table
from streamer.traces.rows import SPANS, TRACES, SourcedFormat, TreeRows, decode_sourced, tree_rows

OUTSIDE_CALENDAR = "a time is outside the years 1 to 9999 in UTC"


class _Tables(Protocol):
    async def open(self, table: Table) -> tuple[Table, Encoding]: ...

    def encoding(self, columns: Sequence[Column]) -> Encoding: ...


class TraceTables(NamedTuple):
    """The `traces` and `spans` tables of one database."""

    traces: str
    spans: str
    encodings: tuple[Encoding, ...]
    updates: bool

    def encoding(self, trees: bytes) -> Call[TreeRows]:
        return Call(tree_rows, trees, self.encodings, size=len(trees))

    def steps(self, rows: TreeRows) -> list[Step]:
        old_spans = [Step(self.spans, rows.ids, deletes=True)] if self.updates else []
        return [Step(self.traces, rows.traces), *old_spans, Step(self.spans, rows.spans)]


async def open_trace_tables(database: _Tables, job: Job) -> TraceTables:
    traces, traces_encoding = await database.open(TRACES._replace(name=job.table_prefix + TRACES.name))
    spans, spans_encoding = await database.open(SPANS._replace(name=job.table_prefix + SPANS.name))
    _require_exact_times(traces)
    _require_exact_times(spans)
    encodings = database.encoding(spans.columns[:1]), traces_encoding, spans_encoding
    return TraceTables(traces.name, spans.name, encodings, job.if_exists == "update")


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
    tables = await open_trace_tables(database, job)

    async def refuse(trees: bytes, indexes: list[int], refused: list[tuple[int, str]]) -> None:
        lines = trees.splitlines() if refused else []
        for unit, why in refused:
            tree = decode_sourced(lines[indexes[unit]])
            tally.take_back(len(tree.lines), tree.depth)
            await tally.reject(tree.rejects(why))

    with Scratch.temporary(job.temp_dir) as draft:
        await run_grouped(context, sources, SourcedFormat(format), Discard(draft))
        progress.begin("loading", draft.size)
        cuts = cut_lines(draft.blocks(job.chunk_size), limit=sys.maxsize)
        async for trees, rows in pool.map((cut.data, tables.encoding(cut.data)) async for cut in cuts):
            await refuse(trees, rows.unfit, [(unit, OUTSIDE_CALENDAR) for unit in range(len(rows.unfit))])
            if rows.kept:
                await database.write(tables.steps(rows), partial(refuse, trees, rows.kept))
            progress.done += len(trees)
