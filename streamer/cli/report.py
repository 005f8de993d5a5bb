"""The progress bar and the closing summary."""

import anyio

from streamer.engine.stats import Progress, Stats

_REFRESH_SECONDS = 0.25


async def show_progress(progress: Progress) -> None:
    """Draws on stderr until cancelled. A job that is over at once draws, and imports, nothing."""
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


def summary(stats: Stats) -> list[str]:
    lines = [f"read {_counted(stats.read, 'line')} and wrote {_counted(stats.traces or 0, 'trace')}"]
    if stats.traces:
        lines[0] += f" (mean size {stats.mean_spans:.1f} spans, mean depth {stats.mean_depth:.1f})"
    lines[0] += f" in {stats.seconds:.2f} s"
    if stats.rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in stats.rejected.items())
        lines.append(f"rejected {reasons}: see {stats.rejects_file}")
    return lines


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
