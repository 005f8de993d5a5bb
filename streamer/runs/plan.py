"""What a job will read and write, checked before anything is written."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from streamer.engine.protocols import Source
from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, SchemaJob
from streamer.names import display_name
from streamer.outputs import OwnFiles, database_kind, default_rejects, is_folder, is_stream, output_file
from streamer.sources.discovery import find_sources


class Plan(NamedTuple):
    job: Job
    sources: list[Source]
    tables: list[str]  # for each source of a CSV job
    paths: dict[str, str]  # for each table, unless the output is a database


def plan(job: Job, log_file: str | None = None) -> Plan:
    """Finds the inputs and checks that the job would destroy nothing. It writes nothing."""
    kind = database_kind(job.output)
    others = [
        ("--rejects", job.rejects or default_rejects(job)),
        ("--stats", job.stats),
        ("--log-file", log_file),
    ]

    def own_files(tables: Sequence[str]) -> tuple[OwnFiles, dict[str, str]]:
        paths = {} if kind else {table: output_file(job, f"{table}.jsonl") for table in tables}
        written = (
            {job.output} if kind == "sqlite" else set(paths.values()) - ({"-"} if job.dry_run else set())
        )
        folder = job.output if is_folder(job.output) else None
        return OwnFiles([*(("--output", path) for path in written), *others], folder), paths

    is_csv = isinstance(job, CsvJob)
    own, paths = own_files([] if is_csv and is_folder(job.output) else [f"{job.table_prefix}traces"])
    sources = find_sources(job, own)
    tables = []
    if isinstance(job, CsvJob):
        tables = _table_names(job, sources)
        own, paths = own_files(tables)
        for path in (job.schema, *job.input):
            if path and os.path.isfile(path):
                own.refuse_as_input(path, os.stat(path))
    if is_folder(job.output) and (bad := [table for table in paths if "/" in table or "\0" in table]):
        raise UsageError(f'"{bad[0]}" cannot be the name of a file in the output folder')
    if not job.force:
        own.refuse_foreign()
    if job.if_exists == "fail":
        for path in paths.values():
            if not is_stream(path) and os.path.exists(path) and os.path.getsize(path):
                raise StreamerError(f"{display_name(path)} already has records, and --if-exists is fail")
    return Plan(job, sources, tables, paths)


def stem(name: str) -> str:
    """Without folder and extension."""
    base = name.rpartition("/")[2]
    return os.path.splitext(base[:-3] if base.lower().endswith(".gz") else base)[0]


def _table_names(job: CsvJob, sources: Sequence[Source]) -> list[str]:
    if job.table is not None:
        if not job.table:
            raise UsageError("--table is empty")
        return [job.table_prefix + job.table] * len(sources)
    names = [job.table_prefix + stem(source.name) for source in sources]
    owners: dict[str, Source] = {}
    for name, source in zip(names, sources, strict=True):
        if (other := owners.setdefault(name.casefold(), source)) is not source:
            remedy = (
                "read them apart" if isinstance(job, SchemaJob) else "load them apart with --table-prefix"
            )
            raise UsageError(
                f'{other.name} and {source.name} would both be table "{name}"; join them with --table, or {remedy}'
            )
    return names
