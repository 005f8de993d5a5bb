"""The runs and the log that the dashboard shows."""

import logging
import re
import shlex
import time
from collections import deque
from collections.abc import Mapping
from itertools import count
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from anyio.abc import TaskGroup

from streamer.api.jobs import arun
from streamer.engine.stats import Stats
from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, TracesJob
from streamer.names import display_name, without_secrets
from streamer.outputs.files import Files
from streamer.outputs.paths import open_written
from streamer.outputs.publishers.manifest import existing_parts
from streamer.outputs.resolving import destination_of
from streamer.web.samples import Samples

log = logging.getLogger("streamer.dashboard")

MAX_RUNS, MAX_RUNNING, MAX_LOG = 10, 4, 2000
_SAMPLE_SECONDS = 0.5
_HISTORY = 240


def command_line(job: Job) -> str:
    """Without passwords, a URL's query, or a header's value."""
    words = ["streamer", "csv" if isinstance(job, CsvJob) else "traces"]
    for field in msgspec.structs.fields(job):
        if (value := getattr(job, field.name)) != field.default:
            option = "--" + field.name.rstrip("_").replace("_", "-")
            for each in value if isinstance(value, tuple) else [value]:
                shown = (
                    f"{each.partition(':')[0]}: ..." if field.name == "header" else display_name(str(each))
                )
                words += [option] if each is True else [option, shown]
    return shlex.join(words)


def for_the_page(error: Exception) -> str:
    message = without_secrets(str(error)).removesuffix("; see streamer --help")
    names_option = re.search("--(?!root|if-exists|schema)[a-z]", message)
    return message + (". That option is for the command line or streamer.toml." if names_option else "")


class Run:
    def __init__(self, name: str, job: Job, can_cancel: bool) -> None:
        self.name, self.job = name, job
        self.samples = Samples(keeps_latest=job.follow)
        self.state, self.message = "running", ""
        self.scope = anyio.CancelScope() if can_cancel else None
        self.rates: deque[int] = deque(maxlen=_HISTORY)
        self.began, self.ended = time.monotonic(), 0.0
        self._last = self.began, 0

    def measure(self) -> None:
        (then, before), self._last = self._last, (time.monotonic(), self.samples.counts.read)
        self.rates.append(round((self._last[1] - before) / max(self._last[0] - then, 1e-3)))

    def end(self, outcome: Stats | Exception | None) -> None:
        """None is a cancellation."""
        self.measure()
        self.ended = time.monotonic()
        if isinstance(outcome, Stats):
            left_out = [
                f"Left out of {source}: {', '.join(names)}."
                for source, names in (outcome.ignored_columns or {}).items()
            ]
            self.state, self.message = "done", " ".join(left_out)
        elif outcome:
            self.state, self.message = "failed", for_the_page(outcome)
        else:
            self.state, self.message = (
                "cancelled",
                "Open traces are saved." if self.job.follow else "Nothing was published.",
            )

    def summary(self) -> dict[str, Any]:
        samples, counts = self.samples, self.samples.counts
        return {
            "name": self.name,
            "command": command_line(self.job),
            "state": self.state,
            "message": self.message or without_secrets(getattr(counts, "problem", None) or ""),
            "can_cancel": self.scope is not None and self.state == "running",
            "follows": self.job.follow,
            "seconds": (self.ended or time.monotonic()) - self.began,
            "phase": samples.phase,
            "share": samples.done / samples.total if samples.total else None,
            "read": counts.read,
            "written": counts.written if self.job.follow or self.state in ("running", "done") else 0,
            "unit": "lines" if isinstance(self.job, TracesJob) else "rows",
            "rejected": dict(sorted(counts.rejected.items())),
            "buffered": samples.buffered if self.state == "running" or self.job.follow else 0,
            "buffer_size": self.job.buffer_size if isinstance(self.job, TracesJob) else None,
            "rates": list(self.rates),
        }


class LogBook(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.entries: deque[dict[str, Any]] = deque(maxlen=MAX_LOG)

    def emit(self, record: logging.LogRecord) -> None:
        level = "error" if record.levelno >= logging.ERROR else record.levelname.lower()
        message = display_name(without_secrets(record.getMessage())[:2000])
        self.entries.append(
            {"time": record.created, "level": level, "source": record.name, "message": message}
        )


class RunRegistry:
    """`jobs` are those that the page may start by name."""

    def __init__(self, jobs: Mapping[str, Job], tasks: TaskGroup) -> None:
        self.jobs = jobs
        self.runs: dict[int, Run] = {}
        self.log = LogBook()
        self._tasks = tasks
        self._ids = count(1)
        tasks.start_soon(self._measure)

    def watch(self, name: str, job: Job) -> Run:
        """Shows a job that something else runs."""
        run = self.runs[next(self._ids)] = Run(name, job, can_cancel=False)
        return run

    def start(self, name: str, job: TracesJob | CsvJob) -> int:
        own = {id: run for id, run in self.runs.items() if run.scope}
        running = [run for run in own.values() if run.state == "running"]
        if len(running) >= MAX_RUNNING:
            raise UsageError(f"{MAX_RUNNING} jobs are running; wait for one, or cancel it")
        if any(run.job.output == job.output and run.state == "running" for run in self.runs.values()):
            raise UsageError("a job is already writing to that output")
        if len(own) >= MAX_RUNS:
            del self.runs[min(id for id, run in own.items() if run.state != "running")]
        run = self.runs[id := next(self._ids)] = Run(name, job, can_cancel=True)
        self._tasks.start_soon(self._run, run, job)
        return id

    def finish(self, run: Run, outcome: Stats | Exception | None) -> None:
        run.end(outcome)
        if isinstance(outcome, Stats) and outcome.traces and not run.job.follow:
            self._tasks.start_soon(_sample_output, run)

    async def _run(self, run: Run, job: TracesJob | CsvJob) -> None:
        assert run.scope is not None
        outcome: Stats | Exception | None = None
        log.info("started %s", run.name)
        with run.scope:
            try:
                outcome = await arun(job, run.samples)
            except Exception as error:
                outcome = error
                log.error("%s failed: %s", run.name, error, exc_info=not isinstance(error, StreamerError))
        if isinstance(outcome, Stats):
            log.info("%s finished: %s records written", run.name, f"{outcome.written:,}")
            if rejected := outcome.read - outcome.written:
                log.warning("%s rejected %s", run.name, f"{rejected:,}")
        elif outcome is None:
            log.warning("%s was cancelled", run.name)
        self.finish(run, outcome)

    async def _measure(self) -> None:
        while True:
            await anyio.sleep(_SAMPLE_SECONDS)
            for run in self.runs.values():
                if run.state == "running":
                    run.measure()


async def _sample_output(run: Run) -> None:
    """A one-shot run's trees are final only in its file, so they are read from there afterwards."""
    job, files = run.job, destination_of(run.job)
    if not (isinstance(files, Files) and files.holds_trees and (files.folder or files.path)) or job.dry_run:
        return
    [(table, single)] = files.paths(files.trace_tables).items()
    try:
        for path in existing_parts(job.output, table) if job.cluster else [single]:
            with open_written(path) as file:
                while lines := await to_thread.run_sync(file.readlines, 1 << 20):
                    run.samples.saw_trees(b"".join(lines))
    except (OSError, EOFError, ValueError, StreamerError) as error:
        log.warning("cannot show the traces of %s: %s", run.name, error)
