"""A schema job."""

import logging
from dataclasses import dataclass
from typing import Any

import msgspec

from streamer.engine.ordered import run_ordered
from streamer.engine.protocols import RecordParser, Source
from streamer.engine.records import Lines
from streamer.errors import StreamerError
from streamer.job import CsvJob
from streamer.outputs.destination import TableData, never_refused
from streamer.runners.headers import parser_for, read_layout
from streamer.runners.publishing import Run
from streamer.tables.inference import Fits, merge, profile, propose

log = logging.getLogger(__name__)


@dataclass
class _Profiler:
    parser: RecordParser[list[Fits]]
    header_lines: int
    names: list[str]
    columns: dict[str, Fits]

    async def take(self, lines: Lines, result: list[Fits]) -> None:
        for name, fits in zip(self.names, result, strict=False):
            self.columns[name] = merge(self.columns.get(name), fits)

    async def end(self) -> None:
        pass


async def infer_schema(run: Run) -> dict[str, Any]:
    """Writes a Table Schema, or for several tables a Data Package."""
    context, planned, writer, _ = run
    job, accounting = planned.job, context.accounting
    assert isinstance(job, CsvJob)
    names = dict(zip(planned.sources, planned.tables, strict=True))
    tables: dict[str, dict[str, Fits]] = {}

    async def begin(source: Source, head: str) -> _Profiler:
        layout = read_layout(job, source.name, head)
        columns = tables.setdefault(names[source], {}) if layout.names else {}
        return _Profiler(parser_for(job, layout, profile), layout.lines, layout.names, columns)

    await run_ordered(context, planned.sources, begin, job.skip_lines or 0)
    accounting.written = accounting.read - accounting.rejected.total()
    if not tables:
        raise StreamerError("the input is empty, so there is no schema to propose")
    resources: list[dict[str, Any]] = []
    paths = {name: source.name for source, name in names.items()}
    for table, columns in tables.items():
        fields = [propose(name, fits) for name, fits in columns.items()]
        for field in fields:
            if note := field.get("description"):
                log.info('column "%s" of %s stays text. %s', field["name"], table, note)
        resources.append({"name": table, "path": paths[table], "schema": {"fields": fields}})
    document = {"resources": resources} if len(set(planned.tables)) > 1 else resources[0]["schema"]
    text = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    await writer.write([TableData(planned.tables[0], text)], never_refused)
    return {}
