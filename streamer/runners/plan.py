"""Works out what a job will read and write, and checks that before anything is written.

`plan` finds the inputs and makes a `Request`. `resolve` then opens them and makes a `Plan`. A job's *own files*
are those that it writes: its output, rejects, stats and log.
"""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar, Generic, NamedTuple

from anyio import to_thread

from streamer.engine.protocols import Source
from streamer.errors import StreamerError, UsageError, missing_extra
from streamer.job import CsvJob, Job, JobT, SchemaJob
from streamer.logs.rotation import logs_among
from streamer.names import display_name
from streamer.outputs.destination import Destination
from streamer.outputs.own_files import OwnFile, OwnFiles
from streamer.outputs.paths import descriptor_of
from streamer.outputs.rejects import default_rejects, starts_like_csv_rejects
from streamer.outputs.resolving import destination_of
from streamer.runners.resources import TableNames
from streamer.sources.discovery import Input, Local, find_inputs
from streamer.sources.opening import Opener
from streamer.sources.schemes import UrlInput


class Request(NamedTuple, Generic[JobT]):
    """A one-shot job whose inputs have been found, and not yet opened."""

    job: JobT
    destination: Destination
    inputs: list[Input]
    log_file: str | None = None
    # Set by the API for archives (api/archive.py). Every input is an archive, and a table has its member's full name.
    by_member: bool = False
    # Set by a Service. It reserves the job's own files, and raises if another job in this process writes one of them.
    claim: Callable[[OwnFiles], None] | None = None


class Plan(NamedTuple, Generic[JobT]):
    """A one-shot job whose sources are open, and whose tables are known and safe to write."""

    job: JobT
    destination: Destination
    sources: list[Source]
    tables: list[str]  # for CSV, the table of each source; for traces, the tables that they are written to
    opener: Opener
    guards_against_shrinking: bool  # whether the destination may refuse to replace a table with fewer rows

    def in_order(self, ranks: dict[str, int]) -> "Plan[JobT]":
        """Returns the plan of a CSV job with its sources sorted so that parent tables are loaded first.

        `ranks` is the result of `StoredTables.ranks`, in which a table that others refer to has the lower number.
        """
        pairs = sorted(zip(self.sources, self.tables, strict=True), key=lambda pair: ranks.get(pair[1], 0))
        return self._replace(sources=[source for source, _ in pairs], tables=[table for _, table in pairs])


def plan(job: JobT, log_file: str | None = None, destination: Destination | None = None) -> Request[JobT]:
    """Finds a one-shot job's inputs, and checks that none is also an output. It opens no source and writes nothing."""
    if job.follow:
        raise UsageError("only run and arun take a job with follow")
    if job.state or job.from_:
        raise UsageError("--state and --from are for --follow")
    destination = destination or destination_of(job)
    _rules_for(job).check_destination(destination)
    if job.cluster and not find_spec("distributed"):
        raise missing_extra("cluster", "--cluster needs Dask")
    written_files = find_own_files(destination, known_tables(destination), log_file)
    inputs = find_inputs(job, written_files)
    if job.cluster:
        _require_shareable(inputs)
    if not job.force:
        written_files.refuse_foreign()
    return Request(job, destination, inputs, log_file)


def _require_shareable(inputs: Sequence[Input]) -> None:
    """Raises for an input that another machine could not open, such as a pipe."""
    for given in inputs:
        if not isinstance(given, Local):
            continue
        if descriptor_of(given.path) is not None or not stat.S_ISREG(given.status.st_mode):
            name = "standard input" if given.path == "-" else display_name(given.path)
            raise UsageError(f"a cluster's workers cannot read {name}; name a file that they share, or a URL")


def known_tables(destination: Destination) -> list[str]:
    """Returns the tables that the job's options name, before any input has been looked at."""
    return _rules_for(destination.job).known_tables(destination)


def find_own_files(
    destination: Destination, tables: Sequence[str], log_file: str | None, state: str | None = None
) -> OwnFiles:
    """Lists the files that the job will write. `state` is a daemon's state folder.

    It raises if the destination cannot hold these tables, or if two options name one file.
    """
    job = destination.job
    # If no table is known yet, a made-up name still lets --table-prefix be checked.
    destination.guards.check_names(tables or [f"{job.table_prefix}TABLE"])
    rejects_path = job.rejects or default_rejects(destination)
    files = list(destination.guards.own_files(tables))
    if rejects_path is not None:
        files.append(_rules_for(job).rejects_file(rejects_path, tables))
    if job.stats is not None:
        files.append(OwnFile("--stats", job.stats))
    if log_file is not None:
        files.append(OwnFile("--log-file", log_file, is_shared=True))
    return OwnFiles(files, destination.guards.folder, state)


async def resolve(request: Request[JobT], opener: Opener) -> Plan[JobT]:
    """Opens the inputs, names the tables that they go to, and checks that writing those destroys nothing."""
    job, destination = request.job, request.destination
    rules = _rules_for(job)
    sources = await opener.sources(request.inputs, request.by_member)
    if job.reads_logs:
        sources = _in_rotation_order(sources)
    if request.by_member:
        tables = [member.name for member in opener.members.values()]
        if len(set(tables)) < len(tables):
            raise StreamerError("the archive has two members with the same name")
    elif not sources:
        raise StreamerError("found no members to read; streamer ls lists them, and --member chooses")
    else:
        tables = rules.tables_for(sources, destination)
    await _check_writing(request, list(dict.fromkeys(tables)), rules.schema_path())
    return Plan(job, destination, sources, tables, opener, rules.guards_against_shrinking())


def _in_rotation_order(sources: Sequence[Source]) -> list[Source]:
    """Puts the files of each rotated log together, oldest first."""
    logs = logs_among([source.name for source in sources])
    return [sources[index] for indexes in logs for index in indexes]


async def _check_writing(request: Request[JobT], tables: Sequence[str], schema_path: str | None) -> None:
    """Raises if writing these tables would destroy an input, the schema, or what another job or program wrote."""
    job, destination = request.job, request.destination
    written_files = await to_thread.run_sync(find_own_files, destination, tables, request.log_file)
    for given in request.inputs:
        if isinstance(given, Local):
            written_files.refuse_as_input(given.path, given.status)
        elif isinstance(given, UrlInput):
            written_files.refuse_url_as_input(given.url)
    if schema_path and os.path.isfile(schema_path):
        written_files.refuse_as_input(schema_path, os.stat(schema_path))
    if request.claim:
        request.claim(written_files)

    def check_what_is_there() -> None:
        if not job.dry_run:
            written_files.refuse_followed()
        if not job.force:
            written_files.refuse_foreign()
        destination.guards.check_existing(tables)

    await to_thread.run_sync(check_what_is_there)


class _PlanRules:
    """The parts of planning that depend on the kind of job. This base class has the rules for a traces job."""

    def check_destination(self, destination: Destination) -> None:
        """Raises if the job's options rule this destination out."""

    def known_tables(self, destination: Destination) -> list[str]:
        return destination.trace_tables

    def tables_for(self, sources: Sequence[Source], destination: Destination) -> list[str]:
        """Returns the value of `Plan.tables`."""
        return destination.trace_tables

    def rejects_file(self, path: str, tables: Sequence[str]) -> OwnFile:
        """Describes the rejects file, or raises if its format cannot hold the rejects of these tables."""
        return OwnFile("--rejects", path)

    def schema_path(self) -> str | None:
        return None

    def guards_against_shrinking(self) -> bool:
        return False


@dataclass
class _CsvPlanRules(_PlanRules):
    job: CsvJob
    remedy_for_clash: ClassVar[str] = "give each its own run and --table-prefix"

    def check_destination(self, destination: Destination) -> None:
        if self.job.group_by is not None and not destination.takes_groups:
            raise UsageError("--group-by writes one table, as JSON; choose an output that is JSON Lines")

    def known_tables(self, destination: Destination) -> list[str]:
        if self.job.table == "":
            raise UsageError("--table is empty")
        return [TableNames(self.job).of(source="")] if self.job.table else []

    def tables_for(self, sources: Sequence[Source], destination: Destination) -> list[str]:
        names = TableNames(self.job)
        if not self.job.table:
            self._refuse_clashes(sources, names)
        return [names.of(source.name) for source in sources]

    def rejects_file(self, path: str, tables: Sequence[str]) -> OwnFile:
        if not self.job.has_csv_rejects:
            return super().rejects_file(path, tables)
        if len(set(tables)) > 1 or self.job.follow:
            raise UsageError("--rejects can be CSV only for one table, without --follow; name a .jsonl file")
        return OwnFile("--rejects", path, kind="a rejects file", starts_like=starts_like_csv_rejects)

    def schema_path(self) -> str | None:
        return self.job.schema

    def guards_against_shrinking(self) -> bool:
        job = self.job
        replaces_rows = job.replaces and job.group_by is None
        return replaces_rows and not (job.force or job.dry_run)

    def _refuse_clashes(self, sources: Sequence[Source], names: TableNames) -> None:
        """Raises if two sources that are no parts of one resource would go to tables of one name, in any case."""
        first_sources: dict[str, Source] = {}
        for source in sources:
            table = names.of(source.name)
            first = first_sources.setdefault(table.casefold(), source)
            are_parts = names.shared_name(first.name) and names.shared_name(source.name)
            if first is not source and not are_parts:
                raise UsageError(
                    f'{first.name} and {source.name} would both be table "{table}"; '
                    f"join them with --table, or {self.remedy_for_clash}"
                )


class _SchemaPlanRules(_CsvPlanRules):
    remedy_for_clash = "read them apart"


def _rules_for(job: Job) -> _PlanRules:
    match job:
        case SchemaJob():
            return _SchemaPlanRules(job)
        case CsvJob():
            return _CsvPlanRules(job)
        case _:
            return _PlanRules()
