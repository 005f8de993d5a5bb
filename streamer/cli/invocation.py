"""Runs one job from the command line, with its log, its signals and its progress bar."""

import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import anyio
import click
import msgspec

from streamer.cli.logs import log_to_file, log_to_terminal
from streamer.cli.options import given_options
from streamer.cli.report import show_progress, summary
from streamer.cli.terminal import printable
from streamer.engine.counting.progress import Progress
from streamer.engine.workers.memory import keep_freed_memory
from streamer.engine.workers.processes import forked_workers
from streamer.errors import OutputClosedError, StreamerError, UsageError, raising_first_failure
from streamer.job import CsvJob, Job, JobT
from streamer.outputs.paths import is_terminal
from streamer.runners.once import run, workers_ahead
from streamer.runners.plan import Request, plan

log = logging.getLogger("streamer")

T = TypeVar("T")


def run_from_options(kind: type[Job], options: dict[str, Any]) -> int:
    """Builds a job from a command's options, runs it, and returns the exit status. A failure raises StreamerError."""
    listen = options.pop("listen", None)
    job, log_file, quiet = _job_of(kind, options)
    if job.follow:
        from streamer.cli.service import serve
        from streamer.config import Process

        return serve({job.command: job}, Process(listen, log_file=log_file))
    if listen:
        raise UsageError("--listen is for --follow")
    planned = plan(job, log_file)
    outcome = _run_once(planned, partial(run, planned), quiet)
    if isinstance(outcome, signal.Signals):
        return _interrupted(outcome)
    for line in summary(job, outcome):
        log.info("%s", line)
    return 0


def verify_from_options(options: dict[str, Any], as_json: bool, limit: int) -> int:
    """Verifies the load that a command's options describe, prints what it finds, and returns the exit status."""
    from streamer.results.verification.report import described
    from streamer.results.verification.verifier import Verifier

    job, log_file, quiet = _job_of(CsvJob, options)
    verifier = Verifier(job, limit, log_file)
    outcome = _run_once(verifier.request, verifier.run, quiet)
    if isinstance(outcome, signal.Signals):
        return _interrupted(outcome)
    try:
        if as_json:
            click.echo(msgspec.json.encode(outcome))
        else:
            for line in described(outcome, is_brief=quiet):
                click.echo(printable(line))
    except BrokenPipeError:
        raise OutputClosedError from None
    return 0 if outcome.is_whole else 1


def _job_of(kind: type[JobT], options: dict[str, Any]) -> tuple[JobT, str | None, bool]:
    """Sets up the log, and returns the job with the values of --log-file and --quiet."""
    quiet = options.pop("quiet")
    log_file = options.pop("log_file")
    log_to_terminal(options.pop("log_level") or "info", quiet)
    if not options["input"] and os.isatty(0):
        raise UsageError("there is no input; name a file with -i, or pipe one in")
    return kind(**given_options(options)), log_file, quiet


def _run_once(
    planned: Request[Any], work: Callable[[Progress], Awaitable[T]], quiet: bool
) -> T | signal.Signals:
    """Does the work of a job without --follow, and returns its result, or the signal that stopped it."""
    keep_freed_memory()
    if planned.log_file:  # It is opened only now, after `plan` has checked that it is not one of the inputs.
        log_to_file(planned.log_file)
    # A progress bar would garble records that are written to the same terminal.
    wants_bar = not _writes_to_terminal(planned.job) and os.isatty(2) and not quiet
    try:
        with raising_first_failure(), forked_workers(workers_ahead(planned)):
            return anyio.run(_run_until_signal, work, wants_bar)
    except StreamerError as error:
        log.critical("%s", error)
        raise


def _interrupted(by: signal.Signals) -> int:
    log.error("interrupted by %s; nothing was published", by.name)
    return 128 + by  # the shell's status for a process that a signal has ended


def _writes_to_terminal(job: Job) -> bool:
    return not job.dry_run and is_terminal(job.output)


async def _run_until_signal(work: Callable[[Progress], Awaitable[T]], wants_bar: bool) -> T | signal.Signals:
    outcome: T | signal.Signals
    progress = Progress()

    async def stop_on(signals: AsyncIterator[signal.Signals]) -> None:
        nonlocal outcome
        outcome = await anext(signals)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_on, signals)
            if wants_bar:
                tasks.start_soon(show_progress, progress)
            outcome = await work(progress)
            tasks.cancel_scope.cancel()
    return outcome
