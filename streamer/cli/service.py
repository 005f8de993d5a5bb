"""Running followed jobs from the command line."""

import logging
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack

import anyio

from streamer.cli.logs import log_to_file
from streamer.cli.report import summary
from streamer.config import Process
from streamer.daemon.job import check_followable
from streamer.daemon.service import Service
from streamer.engine.memory import keep_freed_memory
from streamer.errors import StreamerError, first_failure
from streamer.job import Job
from streamer.runs.plan import plan

log = logging.getLogger("streamer")

_STOP_SECONDS = 20


def serve(jobs: Mapping[str, Job], process: Process) -> int:
    """Returns the exit status. The failure of a lone job is raised."""
    keep_freed_memory()
    if process.log_file:
        for job in jobs.values():  # It must be known to be no input before it is written.
            check_followable(job, process.log_file) if job.follow else plan(job, process.log_file)
        log_to_file(process.log_file)
    with first_failure():
        service = anyio.run(_serve, jobs, process)
    for name, stats in service.results.items():
        for line in summary(jobs[name], stats):
            log.info("%s%s", f"{name}: " * (len(jobs) > 1), line)
    if len(jobs) == 1:
        for error in service.failures.values():
            if isinstance(error, StreamerError):
                log.critical("%s", error)
            raise error
    is_cut_short = any(not job.follow and name not in service.results for name, job in jobs.items())
    return 1 if service.failures else 130 if is_cut_short else 0


async def _serve(jobs: Mapping[str, Job], process: Process) -> Service:
    service = Service(jobs, process.log_file)

    async def stop_on(signals: AsyncIterator[signal.Signals]) -> None:
        await anext(signals)
        service.stop()
        with anyio.move_on_after(_STOP_SECONDS):  # Stopping at any moment is safe; it only repeats work.
            await anext(signals)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with AsyncExitStack() as cleanup:
            if process.listen:
                from streamer.web.monitor import monitor_routes, serving

                url = await cleanup.enter_async_context(
                    serving(monitor_routes(service.statuses), process.listen)
                )
                log.info("serving %s/healthz and /metrics", url)
            tasks = await cleanup.enter_async_context(anyio.create_task_group())
            tasks.start_soon(stop_on, signals)
            await service.run()
            tasks.cancel_scope.cancel()
    return service
