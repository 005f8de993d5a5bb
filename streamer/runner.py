"""Running a job once: from its options to sources, a format and sinks, and then to a commit."""

import os
import time
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from streamer.engine.context import Context
from streamer.engine.pipeline import run_grouped
from streamer.engine.pool import open_pool
from streamer.engine.protocols import GroupFormat, Sink, Source
from streamer.engine.stats import Progress, Stats
from streamer.engine.tally import Tally
from streamer.errors import RejectedError, explained, first_failure
from streamer.job import TracesJob
from streamer.kernel import kernel_in_use
from streamer.names import display_name
from streamer.outputs import OwnFiles, default_rejects, is_folder, output_file
from streamer.sinks.jsonl import Discard, open_jsonl
from streamer.sinks.rejects import RejectsFile
from streamer.sources.discovery import find_sources
from streamer.traces.format import TraceFormat

S = TypeVar("S", bound=Sink)


class Plan(NamedTuple):
    job: TracesJob
    sources: list[Source]
    path: str


def plan(job: TracesJob, log_file: str | None = None) -> Plan:
    """Finds the inputs and checks that the job would destroy nothing. It writes nothing."""
    path = output_file(job, "traces.jsonl")
    rejects = job.rejects or default_rejects(job)
    written = None if job.dry_run and path == "-" else path
    own = OwnFiles({"--output": written, "--rejects": rejects, "--stats": job.stats, "--log-file": log_file})
    sources = find_sources(job, own)
    if not job.force:
        own.refuse_foreign()
    return Plan(job, sources, path)


async def run(planned: Plan, progress: Progress | None = None) -> Stats:
    """Publishes the output, rejects and stats together, or raises and leaves the output as it was."""
    began = time.monotonic()
    job, sources, path = planned
    async with AsyncExitStack() as cleanup:

        def opened(sink: S) -> S:
            cleanup.push_async_callback(sink.close)
            return sink

        if is_folder(job.output) and not job.dry_run:
            _make_folder(job.output, cleanup)
        output = opened(Discard() if job.dry_run else open_jsonl(path))
        rejects = opened(RejectsFile(job))
        stats_file = opened(open_jsonl(job.stats) if job.stats else Discard())
        tally = Tally(rejects, job.max_rejects)
        try:
            with first_failure():
                async with open_pool(job.worker_count(), job.chunk_size) as pool:
                    context = Context(job, pool, tally, progress or Progress())
                    await run_grouped(context, sources, _trace_format(), output)
            if tally.read and not tally.written:
                raise RejectedError(
                    f"no record was accepted, of {tally.read:,} read. {tally.describe_first()}"
                )
        except RejectedError as error:
            await rejects.publish_alone()
            raise RejectedError(f"{error}. The rejects are in {display_name(rejects.path)}") from None

        await output.prepare()
        await rejects.prepare()
        stats = Stats(
            read=tally.read,
            written=tally.written,
            rejected=dict(sorted(tally.rejected.items())),
            seconds=round(time.monotonic() - began, 3),
            workers=pool.started,
            kernel=kernel_in_use(),
            traces=tally.groups,
            mean_spans=round(tally.written / (tally.groups or 1), 2),
            mean_depth=round(tally.depths / (tally.groups or 1), 2),
            rejects_file=None if rejects.is_empty else display_name(rejects.path),
        )
        await stats_file.write([msgspec.json.encode(stats), b"\n"])
        await stats_file.prepare()
        with anyio.CancelScope(shield=True):
            for sink in (output, rejects, stats_file):
                await sink.commit()
    return stats


def _trace_format() -> GroupFormat:
    if kernel_in_use() == "python":
        return TraceFormat()
    from streamer.traces.compiled import CompiledTraceFormat

    return CompiledTraceFormat()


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


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
