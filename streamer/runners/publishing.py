"""The life of a run: open the sinks, do the work, and publish all of it or none."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, Protocol

import anyio
import msgspec

from streamer.engine.accounting import Accounting
from streamer.engine.context import Context
from streamer.engine.pool import Pool, open_pool
from streamer.engine.protocols import Sink
from streamer.engine.stats import Progress, Stats
from streamer.errors import RejectedError, UsageError, explained, first_failure
from streamer.job import CsvJob, Job, SchemaJob
from streamer.names import display_name
from streamer.outputs.paths import is_folder, try_lock
from streamer.outputs.publishers.single import Discard, open_jsonl
from streamer.outputs.rejects import RejectsFile
from streamer.runners.plan import Plan, Request, resolve
from streamer.sources.opening import Opener

if TYPE_CHECKING:
    from streamer.outputs.destination import TableSink


class Outputs:
    """Opens a run's sinks, and closes them when it ends. A caller may bring sinks of its own."""

    def __init__(
        self, job: Job, cleanup: AsyncExitStack, records: Sink | None, tables: "TableSink | None"
    ) -> None:
        self.cleanup = cleanup
        self.tables = tables
        self._job = job
        self._records = records

    def records(self, path: str) -> Sink:
        return self._records or (Discard() if self._job.dry_run else self.file(path))

    def file(self, path: str) -> Sink:
        sink = open_jsonl(path)
        self.cleanup.push_async_callback(sink.close)
        return sink


class Publishable(Protocol):
    async def prepare(self) -> None: ...

    async def commit(self) -> None: ...


# A sink that holds all the records, and what gives the job's own stats once that has been prepared.
Outcome = tuple[Publishable, Callable[[], dict[str, Any]]]
Work = Callable[[Context, Plan, Outputs], Awaitable[Outcome]]


async def run(
    request: Request,
    progress: Progress | None = None,
    *,
    records: Sink | None = None,
    tables: "TableSink | None" = None,
    work: Work | None = None,
    pool: Pool | None = None,
) -> Stats:
    """Publishes the output, rejects and stats together, or raises and leaves the output as it was."""
    job, progress = request.job, progress or Progress()
    async with AsyncExitStack() as cleanup:
        if is_folder(job.output) and not job.dry_run:
            _make_folder(job.output, cleanup)
            _lock_folder(job, cleanup)
        rejects = RejectsFile(job)
        cleanup.push_async_callback(rejects.close)
        try:
            with first_failure():
                async with AsyncExitStack() as sinks:
                    pool = pool or await sinks.enter_async_context(
                        open_pool(job.worker_count(), job.chunk_size)
                    )
                    outputs = Outputs(job, sinks, records, tables)
                    stats = await _publish(request, work or _work_of(job), progress, pool, outputs, rejects)
        except RejectedError as error:
            if rejects.is_empty:
                raise
            await rejects.publish_alone()
            progress.rejects_path = rejects.path
            raise RejectedError(f"{error}. The rejects are in {display_name(rejects.path)}") from None
    return stats


async def _publish(
    request: Request, work: Work, progress: Progress, pool: Pool, outputs: Outputs, rejects: RejectsFile
) -> Stats:
    began, job = time.monotonic(), request.job
    opener = Opener(job, outputs.cleanup)
    planned = await resolve(request, opener)
    stats_file = outputs.file(job.stats) if job.stats else Discard()
    accounting = progress.counts = Accounting(rejects, job.max_rejects, progress)
    output, own_stats = await work(Context(job, pool, accounting, progress), planned, outputs)
    accounting.require_some_written()
    await output.prepare()
    accounting.require_some_written()  # A database may have refused the last of them.
    await rejects.prepare()
    stats = Stats(
        read=accounting.read,
        written=accounting.written,
        rejected=dict(sorted(accounting.rejected.items())),
        seconds=round(time.monotonic() - began, 3),
        rejects_file=None if rejects.is_empty else display_name(rejects.path),
        **{"workers": pool.started, **own_stats()},
        **opener.stats(),
    )
    await stats_file.write([msgspec.json.encode(stats), b"\n"])
    await stats_file.prepare()
    with anyio.CancelScope(shield=True):
        for sink in (output, rejects, stats_file):
            await sink.commit()
    progress.rejects_path = None if rejects.is_empty else rejects.path
    return stats


def _work_of(job: Job) -> Work:
    """Each kind of job imports only what it needs."""
    if job.cluster:
        from streamer.runners.cluster.rows import spread_csv
        from streamer.runners.cluster.traces import spread_traces

        return spread_csv if isinstance(job, CsvJob) else spread_traces
    if isinstance(job, SchemaJob):
        from streamer.runners.oneshot.schema import infer_schema

        return infer_schema
    if isinstance(job, CsvJob) and job.group_by is not None:
        from streamer.runners.oneshot.groups import group_csv

        return group_csv
    if isinstance(job, CsvJob):
        from streamer.runners.rows import load_csv

        return load_csv
    from streamer.runners.oneshot.traces import build_traces

    return build_traces


def _make_folder(path: str, cleanup: AsyncExitStack) -> None:
    """Makes the folder and its parents. Those that stay empty are removed again."""
    missing = []
    folder = os.path.abspath(path)
    while not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    for folder in reversed(missing):
        with explained(f"make the folder {display_name(path)}"):
            os.mkdir(folder)
        cleanup.callback(_remove_if_empty, folder)


def _lock_folder(job: Job, cleanup: AsyncExitStack) -> None:
    """Local runs may share a folder. A cluster's run replaces their files, so it needs the folder alone."""
    with suppress(OSError):  # Not every folder that can be written can be opened or locked.
        cleanup.callback(os.close, fd := os.open(job.output, os.O_RDONLY))
        if not try_lock(fd, is_shared=not job.cluster):
            raise UsageError(f"another run is writing in {display_name(job.output)}; wait for it to end")


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
