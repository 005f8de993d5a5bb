"""Draws the progress bar, and words the summary that closes a run."""

import os

import anyio

from streamer.engine.counting.progress import Progress
from streamer.engine.counting.stats import Stats
from streamer.job import Job
from streamer.names import counted
from streamer.runners.stats import notes_of

_REFRESH_SECONDS = 0.25


async def show_progress(progress: Progress) -> None:
    """Draws a progress bar on stderr until cancelled. It waits first, so that a short job need not import rich."""
    await anyio.sleep(2 * _REFRESH_SECONDS)
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}"),
        rich.BarColumn(),
        rich.DownloadColumn(),
        rich.TransferSpeedColumn(),
        rich.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with rich.Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        phase = progress.phase
        task = bar.add_task(phase, total=progress.total)
        while True:
            if phase != progress.phase:
                phase = progress.phase
                bar.remove_task(task)
                task = bar.add_task(phase, total=progress.total)
            bar.update(task, completed=progress.done, refresh=True)
            await anyio.sleep(_REFRESH_SECONDS)


def summary(job: Job, stats: Stats) -> list[str]:
    """Returns the lines that tell the user what a job has done."""
    lines = [_headline(job, stats)]
    if stats.requests:
        sizes = f"{stats.fetched_bytes:,} of {stats.remote_bytes:,} bytes"
        lines.append(f"fetched {sizes} in {counted(stats.requests, 'request')}")
    lines += notes_of(stats)
    if stats.rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in stats.rejected.items())
        where = "" if stats.rejects_file in (None, os.devnull, "-") else f": see {stats.rejects_file}"
        lines.append(f"rejected {reasons}{where}")
    return lines


def _headline(job: Job, stats: Stats) -> str:
    """Says how much was read and written, and in how long."""
    wrote = "would write" if job.dry_run else "wrote"
    if stats.traces is not None:
        line = f"read {counted(stats.read, 'record')} and {wrote} {counted(stats.traces, 'trace')}"
        if stats.open_traces:  # A job with --follow has stopped, and these still wait for more lines.
            line += f", keeping {stats.open_traces:,} open,"
        if stats.mean_spans:
            line += f" (mean size {stats.mean_spans:.1f} records, mean depth {stats.mean_depth:.1f})"
    else:
        line = f"read {counted(stats.read, 'row')}"
        if stats.tables is not None:
            line += f" and {wrote} {stats.written:,} to {counted(len(stats.tables), 'table')}"
    if stats.groups is not None:  # --group-by was given.
        line += f", as {counted(stats.groups, 'group')},"
    return f"{line} in {stats.seconds:.2f} s"
