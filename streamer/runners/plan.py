"""What a job will read and write, checked before anything is written."""

import os
import stat
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from streamer.engine.protocols import Source
from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, SchemaJob
from streamer.names import display_name, is_url
from streamer.outputs.paths import (
    OwnFiles,
    database_kind,
    default_rejects,
    descriptor_of,
    is_endpoint,
    is_folder,
    is_stream,
    output_file,
)
from streamer.outputs.publishers.manifest import MANIFEST, existing_parts, read_manifest
from streamer.sources.discovery import Input, Local, find_inputs
from streamer.sources.opening import Opener


class Request(NamedTuple):
    job: Job
    inputs: list[Input]
    log_file: str | None = None
    by_member: bool = False  # Every input is an archive, and tables have the full names of its members.
    claim: Callable[[OwnFiles], None] | None = (
        None  # Raises if a job that runs beside it writes the same files.
    )


class Plan(NamedTuple):
    job: Job
    sources: list[Source]
    tables: list[str]  # for each source of a CSV job
    paths: dict[str, str]  # for each table, unless the output is a database
    opener: Opener


def plan(job: Job, log_file: str | None = None) -> Request:
    """Finds the inputs, and checks that none is also an output. It opens and writes nothing."""
    if job.follow:
        raise UsageError("only run and arun take a job with follow")
    if job.state or job.from_:
        raise UsageError("--state and --from are for --follow")
    if job.cluster:
        _check_cluster(job)
    unknown_tables = isinstance(job, CsvJob) and is_folder(job.output)
    own, _ = _own_files(job, log_file, [] if unknown_tables else [f"{job.table_prefix}traces"])
    inputs = find_inputs(job, own)
    for given in inputs if job.cluster else ():
        if isinstance(given, Local) and (
            descriptor_of(given.path) is not None or not stat.S_ISREG(given.status.st_mode)
        ):
            name = "standard input" if given.path == "-" else display_name(given.path)
            raise UsageError(f"a cluster's workers cannot read {name}; name a file that they share, or a URL")
    if not job.force:
        own.refuse_foreign()
    return Request(job, inputs, log_file)


def _check_cluster(job: Job) -> None:
    if not (is_folder(job.output) or is_url(job.output) or job.dry_run):
        name = "stdout" if job.output == "-" else display_name(job.output)
        raise UsageError(f"a cluster's workers cannot share {name}; write to a folder (-o DIR/) or to MySQL")
    if not find_spec("distributed"):
        raise UsageError(
            "--cluster needs Dask; install streamer with its cluster extra: pip install '.[cluster]'"
        )


def _check_parts(job: Job, tables: Collection[str]) -> None:
    """A folder never has a table both as one file and as parts, and keeps files that are not ours."""
    manifest, folder = read_manifest(job.output), display_name(job.output)
    parts = manifest.parts if manifest else []
    has_parts = any(part.table in tables for part in parts)
    if has_parts and not job.cluster:
        raise UsageError(
            f"{folder} has the parts of a cluster's run; remove them, or write to another folder"
        )
    if has_parts and job.if_exists == "fail":
        raise StreamerError(f"{folder} already has records, and --if-exists is fail")
    if job.cluster and not job.force:
        if not manifest and os.path.lexists(os.path.join(job.output, MANIFEST)):
            raise UsageError(f"{folder} has a {MANIFEST} that is not streamer's; use --force to replace it")
        listed = {os.path.join(job.output, part.path) for part in parts}
        for path in (path for table in tables for path in existing_parts(job, table) if path not in listed):
            raise UsageError(
                f"{display_name(path)} is in no manifest of streamer's; use --force to remove it"
            )


def _own_files(job: Job, log_file: str | None, tables: Sequence[str]) -> tuple[OwnFiles, dict[str, str]]:
    kind = database_kind(job.output)
    is_posted = is_endpoint(job.output) and not isinstance(job, CsvJob)
    paths = {} if kind or is_posted else {table: output_file(job, f"{table}.jsonl") for table in tables}
    written = {job.output} if kind == "sqlite" else set(paths.values()) - ({"-"} if job.dry_run else set())
    if job.cluster and is_folder(job.output):
        written |= {os.path.join(job.output, MANIFEST)}
        written |= {path for table in tables for path in existing_parts(job, table)}
    others = [
        ("--rejects", job.rejects or default_rejects(job)),
        ("--stats", job.stats),
        ("--log-file", log_file),
    ]
    folder = job.output if is_folder(job.output) else None
    return OwnFiles([*(("--output", path) for path in written), *others], folder), paths


async def resolve(request: Request, opener: Opener) -> Plan:
    """Opens URLs and archives, which tells the tables, and checks that writing those destroys nothing."""
    job = request.job
    sources = await opener.sources(request.inputs, request.by_member)
    tables = [f"{job.table_prefix}traces"]
    if request.by_member:
        tables = [member.name for member in opener.members.values()]
        if len(set(tables)) < len(tables):
            raise StreamerError("the archive has two members with the same name")
    elif not sources:
        raise StreamerError("found no members to read; streamer ls lists them, and --member chooses")
    elif isinstance(job, CsvJob):
        tables = _table_names(job, sources)
    taken = ("", ".", "..", MANIFEST) if job.cluster else ()
    if is_folder(job.output) and (bad := [t for t in tables if "/" in t or "\0" in t or t in taken]):
        raise UsageError(f'"{bad[0]}" cannot be the name of a file in the output folder')
    own, paths = _own_files(job, request.log_file, list(dict.fromkeys(tables)))
    for given in request.inputs:
        if isinstance(given, Local):
            own.refuse_as_input(*given)
    if isinstance(job, CsvJob) and job.schema and os.path.isfile(job.schema):
        own.refuse_as_input(job.schema, os.stat(job.schema))
    if is_folder(job.output) and not job.dry_run:
        _check_parts(job, paths)
    if request.claim:
        request.claim(own)
    if not job.dry_run:
        own.refuse_followed()
    if not job.force:
        own.refuse_foreign()
    if job.if_exists == "fail":
        for path in paths.values():
            if not is_stream(path) and os.path.exists(path) and os.path.getsize(path):
                raise StreamerError(f"{display_name(path)} already has records, and --if-exists is fail")
    return Plan(job, sources, tables, paths, opener)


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
                "read them apart"
                if isinstance(job, SchemaJob)
                else "give each its own run and --table-prefix"
            )
            raise UsageError(
                f'{other.name} and {source.name} would both be table "{name}"; join them with --table, or {remedy}'
            )
    return names
