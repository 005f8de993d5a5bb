"""A CSV job with --group-by: valid rows go to a temporary file, and that goes through the FIFO."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamer.engine.accounting import Accounting
from streamer.engine.pipeline import run_grouped
from streamer.engine.pool import Pool, PoolCall
from streamer.engine.records import Reject
from streamer.engine.scratch import Scratch
from streamer.errors import UsageError
from streamer.job import CsvJob
from streamer.outputs.destination import Writer
from streamer.outputs.jsonl import json_encoder
from streamer.outputs.publishers.single import Discard
from streamer.runners.oneshot.grouped import write_grouped
from streamer.runners.publishing import Run
from streamer.runners.rows import RowConsumer, load_rows
from streamer.sources.blobs import BlobSource, ScratchBlob
from streamer.tables.cells import RecordText
from streamer.tables.encoders import RowEncoder
from streamer.tables.grouping import RowGroupFormat, WithId, as_read, keyed_rows
from streamer.tables.naming import listed, match
from streamer.tables.parser import Rows
from streamer.tables.settlement import Turn
from streamer.tables.table import Table


@dataclass
class _TableWithIds(Writer):
    """It only opens the table."""

    column: str

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        [at] = match([self.column], names := [field.name for field in table.fields])
        if at is None:
            raise UsageError(f'--group-by "{self.column}" is not among the columns {listed(names)}')
        return table, WithId(json_encoder(table), at, table.fields[at].type == "number")


@dataclass(kw_only=True)
class _Keying(RowConsumer):
    pool: Pool
    keyed: Scratch

    async def _write(self, rows: Rows, text: RecordText, turn: Turn) -> bool:
        starts = list(map(rows.starts.__getitem__, turn.winners))
        call = PoolCall(keyed_rows, text.lines, rows.stops, starts, turn.data, size=len(turn.data))
        await self.keyed.append([await (await self.pool.submit(call)).result()])
        return False


class _GroupAccounting(Accounting):
    """Counts the groups, and passes on the rejects of one that is too large."""

    def __init__(self, rows: Accounting, table: str) -> None:
        super().__init__(Discard(), None, rows.progress)
        self._rows, self._table = rows, table

    async def reject(self, rejects: Sequence[Reject]) -> None:
        self._rows.count_rows(self._table, -len(rejects))
        await self._rows.reject(list(map(as_read, rejects)))


async def group_rows(run: Run) -> dict[str, Any]:
    context, job, table = run.context, run.plan.job, run.plan.tables[0]
    assert isinstance(job, CsvJob)
    assert job.group_by is not None
    if len(set(run.plan.tables)) > 1:
        raise UsageError(
            "--group-by writes one table, as JSON; choose it with --member, or join them with --table"
        )
    context.accounting.count_rows(table, 0)
    of_groups = context._replace(accounting=_GroupAccounting(context.accounting, table))
    with Scratch.temporary(job.temp_dir) as keyed:
        consumer = partial(_Keying, pool=context.pool, keyed=keyed)
        stats = await load_rows(run._replace(writer=_TableWithIds(job.group_by)), consumer=consumer)
        sources = [BlobSource(ScratchBlob(table, keyed))]
        await write_grouped(
            run, table, partial(run_grouped, of_groups, sources, RowGroupFormat(), limit=sys.maxsize)
        )
    context.accounting.groups = of_groups.accounting.groups
    return stats
