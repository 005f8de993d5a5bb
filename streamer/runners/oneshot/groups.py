"""A CSV job with --group-by: valid rows go to a draft, and that goes through the FIFO."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamer.engine.accounting import Accounting
from streamer.engine.context import Context
from streamer.engine.pipeline import run_grouped
from streamer.engine.pool import Pool, PoolCall
from streamer.engine.records import Reject
from streamer.engine.scratch import Scratch
from streamer.errors import UsageError
from streamer.job import CsvJob
from streamer.outputs.files import HandedTables
from streamer.outputs.publishers.single import Discard
from streamer.runners.plan import Plan
from streamer.runners.publishing import Outcome, Outputs
from streamer.runners.rows import RowConsumer, load_csv
from streamer.sources.blobs import ScratchSource
from streamer.tables.cells import RecordText
from streamer.tables.grouping import RowGroupFormat, as_read, keyed_rows
from streamer.tables.naming import listed, match
from streamer.tables.parser import Rows


@dataclass(kw_only=True)
class _Keying(RowConsumer):
    column: str
    pool: Pool
    draft: Scratch

    def __post_init__(self) -> None:
        fields = self.target.table.fields
        [at] = match([self.column], names := [field.name for field in fields])
        if at is None:
            raise UsageError(f'--group-by "{self.column}" is not among the columns {listed(names)}')
        self._field = fields[at]

    async def _write(self, result: Rows, text: RecordText, is_due: bytearray) -> bool:
        args = text.lines, result._replace(claims=[]), is_due, self._field.name, self._field.type == "number"
        await self.draft.append(
            [await (await self.pool.submit(PoolCall(keyed_rows, *args, size=len(result.data)))).result()]
        )
        self._count(is_due.count(True))
        return False


class _GroupTally(Accounting):
    """Counts the groups, and passes on the rejects of one that is too large."""

    def __init__(self, rows: Accounting) -> None:
        super().__init__(Discard(), None, rows.progress)
        self._rows = rows

    async def reject(self, rejects: Sequence[Reject]) -> None:
        self._rows.written -= len(rejects)
        await self._rows.reject(list(map(as_read, rejects)))


async def group_csv(context: Context, planned: Plan, outputs: Outputs) -> Outcome:
    job = context.job
    assert isinstance(job, CsvJob)
    assert job.group_by is not None
    if not planned.paths:
        raise UsageError("--group-by writes one table, as JSON; choose an output that is no database")
    if len(planned.paths) > 1:
        raise UsageError(
            "--group-by writes one table, as JSON; choose it with --member, or join them with --table"
        )
    [(table, path)], accounting = planned.paths.items(), _GroupTally(context.accounting)
    sink = outputs.records(path)
    with Scratch.temporary(job.temp_dir) as draft:
        outputs.tables = HandedTables(lambda name, data: sink.write([data]))  # It only opens the table.
        consumer = partial(_Keying, column=job.group_by, pool=context.pool, draft=draft)
        _, row_stats = await load_csv(context, planned, outputs, consumer)
        await run_grouped(
            context._replace(accounting=accounting),
            [ScratchSource(table, draft)],
            RowGroupFormat(),
            sink,
            sys.maxsize,
        )

    def stats() -> dict[str, Any]:
        return row_stats() | {"tables": {table: context.accounting.written}, "groups": accounting.groups}

    return sink, stats
