"""The runs and outputs that the dashboard shows.

A *configured* job is one from streamer.toml. The *root* is the folder of --root, outside which the page may name no
path. A *run* is a job that is running or has ended, or an output that was only opened. Its *record* is the part of it
that is saved, and its *location* is its output's path or URL. A *followed* job is one with --follow.
"""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from streamer.api.jobs import arun
from streamer.engine.counting.stats import Stats
from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, TracesJob
from streamer.names import counted, display_name
from streamer.results.blocks import OutputFile
from streamer.results.files import Allow
from streamer.results.opening import allow_all, open_output
from streamer.runners.service import Service
from streamer.web.history import RunHistory, RunRecord
from streamer.web.log_book import LogSource, log_source
from streamer.web.root import Root
from streamer.web.run import PageRun, local_path, record_of

log = logging.getLogger(__name__)

MAX_RUNS = 50  # how many ended runs are kept
MAX_RUNNING = 4  # how many jobs that the page has started may run at once
_SAMPLE_SECONDS = 0.5  # the time between two measurements of each running job
_starts_like_output = re.compile(rb"$|\{|PAR1").match  # empty, JSON Lines or Parquet


class RunRegistry:
    """Starts the page's jobs in `tasks`, and lists the runs, including those from before the dashboard restarted."""

    def __init__(self, jobs: Mapping[str, Job], root: Root, tasks: TaskGroup) -> None:
        self.jobs = jobs  # those that the page may start by name
        self.runs: dict[int, PageRun] = {}
        self._root = root
        self._tasks = tasks
        self._history = RunHistory(root.path)
        self._earlier_records = self._history.load()
        for record in self._earlier_records[:-MAX_RUNS]:
            self._history.forget(record.id)
        for record in self._earlier_records[-MAX_RUNS:]:
            self._restore(record)
        tasks.start_soon(self._measure_forever)

    def watch(self, service: Service) -> None:
        """Shows jobs that a daemon runs. The page can then neither start nor cancel them."""
        runs = {name: self._add(name, configured_name=name, job=job) for name, job in self.jobs.items()}
        self.jobs = {}
        for name, run in runs.items():
            run.progress = service.statuses[name].progress

        def on_start(name: str) -> None:
            log_source.set(LogSource(name, runs[name].record.notes))

        def on_end(name: str) -> None:
            self._end(runs[name], service.results.get(name) or service.failures.get(name))

        service.on_start = on_start
        service.on_end = on_end

    def require_room(self, job: Job) -> None:
        """Raises UsageError if too many jobs are running, or one is writing to this job's output."""
        running = [run for run in self.runs.values() if run.is_running]
        started_by_page = [run for run in running if run.scope is not None]
        if len(started_by_page) >= MAX_RUNNING:
            raise UsageError(f"{MAX_RUNNING} jobs are running; wait for one, or cancel it")
        if any(run.location == (local_path(job.output) or job.output) for run in running):
            raise UsageError("a job is already writing to that output")

    def start(self, name: str, configured_name: str, job: TracesJob | CsvJob, form: dict[str, Any]) -> int:
        """Starts a job in the background, and returns its run's id.

        `configured_name` is its name in the configuration, or empty for a job from the form. `form` has the values
        that the page posted.
        """
        self.require_room(job)
        run = self._add(name, configured_name, job)
        run.scope = anyio.CancelScope()
        if job.follow:
            run.record.form = {
                name: value for name, value in form.items() if name not in ("header", "confirmed")
            }
        self._tasks.start_soon(self._run, run, job)
        return run.record.id

    async def open(self, location: str, is_confined: bool = True) -> int:
        """Shows an output that exists, and returns its run's id, which stays the same if it is opened again.

        With `is_confined`, only paths under the root are read. An output named on the command line is not confined.
        """
        allow = self._root.require if is_confined else allow_all
        await to_thread.run_sync(_check_is_output, location, allow)
        name = display_name(location)
        path = local_path(location)
        shown = self._root.shown(location) if path else name
        record = self._opened_before(path or name)
        if not record:
            record = RunRecord(id=self._history.new_id(), name=shown, output=name, path=path, state="opened")
        self.runs.pop(record.id, None)  # So it goes to the end of the list.
        self._keep(PageRun(record, path or location, allow))
        return record.id

    def _opened_before(self, path_or_name: str) -> RunRecord | None:
        for record in [*self._earlier_records, *(run.record for run in self.runs.values())]:
            if record.state == "opened" and (record.path or record.output) == path_or_name:
                return record
        return None

    def is_superseded(self, run: PageRun) -> bool:
        """Tells whether a later run has written to the same output."""
        later_runs = (other for other in self.runs.values() if other.record.id > run.record.id)
        return run.record.state == "done" and any(
            other.location == run.location
            and other.record.written
            and not other.record.is_dry
            and not other.is_running
            for other in later_runs
        )

    def _restore(self, record: RunRecord) -> None:
        """Shows a run from before a restart, if its job is still configured or its output is under the root."""
        if record.state == "running":
            record.state, record.message = "failed", "streamer crashed or was killed while this ran."
        job = self.jobs.get(record.job)
        # A record has a URL only without its password, so that form is compared, and the job supplies the whole URL.
        saved_output = record.path or record.output
        if job and saved_output == (local_path(job.output) or display_name(job.output)):
            self.runs[record.id] = PageRun(record, record.path or job.output)
        elif not record.job and record.path and self._root.holds(record.path):
            self.runs[record.id] = PageRun(record, record.path, self._root.require)

    def _add(self, name: str, configured_name: str, job: Job) -> PageRun:
        record = record_of(self._history.new_id(), name, configured_name, job)
        allow = allow_all if configured_name else self._root.require
        run = PageRun(record, record.path or job.output, allow, job)
        if job.follow:  # A followed job continues its earlier runs, so it has their tables too.
            for earlier in self.runs.values():
                is_same_job = earlier.location == run.location and earlier.record.job == configured_name
                if is_same_job and earlier.record.follows:
                    run.add_tables(earlier.record.tables or [])
        self._keep(run)
        return run

    def _keep(self, run: PageRun) -> None:
        """Lists and saves a run, and forgets the oldest of those that have ended if they are too many."""
        self.runs[run.record.id] = run
        self._history.save(run.record)
        ended_ids = [id for id, other in self.runs.items() if not other.is_running]
        for id in ended_ids[:-MAX_RUNS]:
            del self.runs[id]
            self._history.forget(id)

    async def _run(self, run: PageRun, job: TracesJob | CsvJob) -> None:
        assert run.scope is not None
        log_source.set(LogSource(run.record.name, run.record.notes))
        outcome: Stats | Exception | None = None
        log.info("started %s", run.record.name)
        try:
            with run.scope:
                outcome = await arun(job, run.progress)
        except Exception as error:
            outcome = error
            log.error("%s failed: %s", run.record.name, error, exc_info=not isinstance(error, StreamerError))
        finally:
            self._end(run, outcome)
        if isinstance(outcome, Stats):
            _log_finished(run.record.name, outcome, job.dry_run)
        elif outcome is None:
            log.warning("%s was cancelled", run.record.name)

    def _end(self, run: PageRun, outcome: Stats | Exception | None) -> None:
        run.end(outcome)
        self._history.save(run.record)

    async def _measure_forever(self) -> None:
        last_saved: dict[int, object] = {}  # what each run had when it was last saved, by its id
        while True:
            await anyio.sleep(_SAMPLE_SECONDS)
            running = [run for run in self.runs.values() if run.is_running]
            for run in running:
                log_source.set(LogSource(run.record.name, notes=[]))
                await to_thread.run_sync(run.check_followed_inputs, abandon_on_cancel=True)
                if run.is_running:
                    run.measure()
                # A followed job may end in a crash, so it is saved whenever it has got further.
                record = run.record
                reached = (record.tables, record.rejects_path, record.read, record.written)
                if record.follows and last_saved.get(record.id) != reached:
                    last_saved[record.id] = reached
                    self._history.save(record)


def _check_is_output(location: str, allow: Allow) -> None:
    """Raises unless the location can be read back as an output. It blocks."""
    output = open_output(location, allow=allow)
    if not output:
        raise UsageError(f"{display_name(location)} is no file, folder or database")
    with closing(output):
        if not output.paths():  # It has no local files, as a database has none.
            output.tables()  # This raises if it cannot be read.
        elif os.path.isfile(location) and not _starts_like_output(OutputFile.local(location).head()):
            raise UsageError(f"{output.name} is no output of streamer's; give it to a job as its input")


def _log_finished(name: str, stats: Stats, is_dry: bool) -> None:
    amount = counted(stats.written, "row") if stats.traces is None else counted(stats.traces, "trace")
    log.info("%s finished: %s %s", name, "would write" if is_dry else "wrote", amount)
    if not stats.read:
        log.warning("%s has no records", name)
    # Lines with no trace id ("unrelated") are not worth a warning.
    rejected = stats.read - stats.written - stats.rejected.get("unrelated", 0)
    if rejected:
        log.warning("%s rejected %s", name, counted(rejected, "record"))
