"""One run as the dashboard tracks it, and where its records and rejects are.

A *followed* job is one with --follow. A job's *records* are the log entries or rows that it reads. They are unrelated
to `PageRun.record`, a `RunRecord`, which is the part of a run that is saved (history.py).
"""

import logging
import os
import time
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from streamer.engine.counting.progress import Progress
from streamer.engine.counting.stats import Stats
from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, TracesJob
from streamer.names import display_name, is_url, without_secrets
from streamer.outputs.paths import is_stream
from streamer.outputs.rejects import rejects_beside
from streamer.outputs.resolving import destination_of
from streamer.results.blocks import OutputFile
from streamer.results.files import Allow
from streamer.results.opening import allow_all, open_output
from streamer.results.output import Output
from streamer.results.rejects import Rejects
from streamer.runners.daemon.job import missing_inputs, present_tables
from streamer.runners.daemon.status import Status
from streamer.runners.stats import notes_of
from streamer.stores.local import LocalFile
from streamer.web.form import command_line, error_message
from streamer.web.history import RunRecord
from streamer.web.root import Root

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 2  # how much later than its rejects a run may finish its output
_MOST_RATES = 240  # how many measurements of the reading rate are kept
_SLOW_WRITE_SECONDS = 2
_READERS = 3  # how many requests may read one run's output at a time


class NothingStoredError(UsageError):
    """There is nothing to read, for an ordinary reason such as a dry run. The page shows it as a note."""


def local_path(output: str) -> str | None:
    """Returns an output's absolute path, or None if it is a URL or a stream."""
    return None if is_url(output) or is_stream(output) else os.path.abspath(output)


def record_of(id: int, name: str, configured_name: str, job: Job) -> RunRecord:
    """Makes the record of a run that is about to start. `configured_name` is empty for a job from the form."""
    record = RunRecord(
        id=id,
        name=name,
        output=display_name(job.output),
        path=local_path(job.output),
        state="running",
        job=configured_name,
        command=command_line(job),
        is_traces=job.reads_logs,
        follows=job.follow,
        is_dry=job.dry_run,
        prefix=job.table_prefix,
        tables=[],
        encoding=job.encoding,
    )
    with suppress(StreamerError):  # The run itself will report it.
        destination = destination_of(job)
        record.output_kind = destination.title
        if job.reads_logs:
            record.tables = list(destination.trace_tables)
    return record


class PageRun:
    """A run that the page shows: a job that is running or has ended, or an output that was only opened.

    `location` is the output's path or URL, including any password. `allow` raises for a path that may not be read.
    `job` is None for an opened output, and for a run from an earlier start of the dashboard.
    """

    def __init__(
        self, record: RunRecord, location: str, allow: Allow = allow_all, job: Job | None = None
    ) -> None:
        self.record = record
        self.location = location
        self.job = job
        self.progress = Progress()
        # None unless the page started the job, and so may cancel it.
        self.scope: anyio.CancelScope | None = None
        self.readers = anyio.CapacityLimiter(_READERS)
        self._allow = allow
        self._rejects_file: OutputFile | None = None  # held open, since a later run may replace the file
        self._missing_inputs: list[str] = []
        self._segments: int | None = None  # how many a followed job has published, if its output is a folder
        self._began = time.monotonic()
        self._measured_at = self._began
        self._read_when_measured = 0

    @property
    def is_running(self) -> bool:
        return self.record.state == "running"

    def check_followed_inputs(self) -> None:
        """Notes which of a followed job's inputs are missing, and how many segments it has published. It blocks.

        Before the first measurement, it also notes the tables that a CSV job will write.
        """
        if self.job and self.job.follow:
            missing = missing_inputs(self.job)
            for name in set(missing).difference(self._missing_inputs):
                log.warning("%s is waiting, since there is no %s", self.record.name, name)
            self._missing_inputs = missing
            self.count_segments()
            if isinstance(self.job, CsvJob) and not self.record.rates:
                with suppress(StreamerError):
                    self.add_tables(present_tables(self.job))

    def count_segments(self) -> None:
        """Notes how many segments a followed job has published, if its output is a folder. It blocks."""
        if self.record.path and os.path.isdir(self.record.path):
            self._segments = _count_visible_files(self.record.path)

    def stored_counts(self) -> dict[str, Any]:
        """Returns those counts of its summary by which the page tells that a followed job has stored more."""
        if self.is_running:
            self._copy_counts()
        return {"segments": self._segments, "written": self.record.written, "rejected": self.record.rejected}

    def add_tables(self, tables: list[str]) -> None:
        self.record.tables = list(dict.fromkeys([*(self.record.tables or ()), *tables]))

    def measure(self) -> None:
        """Brings the record's counts up to date, and adds the rate of reading since the last call."""
        now = time.monotonic()
        read = self.progress.counts.read
        rate = round((read - self._read_when_measured) / max(now - self._measured_at, 1e-3))
        self._measured_at = now
        self._read_when_measured = read
        self.record.rates = [*self.record.rates, max(0, rate)][-_MOST_RATES:]
        self._copy_counts()

    def end(self, outcome: Stats | Exception | None) -> None:
        """Records how the run has ended. An outcome of None is a cancellation."""
        self.measure()
        record = self.record
        if isinstance(outcome, Stats):
            record.state = "done"
            record.notes += notes_of(outcome)
            self.add_tables(list(outcome.tables or ()))
        elif outcome:
            record.state, record.message = "failed", error_message(outcome)
        else:
            record.state = "cancelled"
            record.message = (
                "It goes on from here when it is started again." if record.follows else "Nothing was stored."
            )
        has_stored = record.follows or record.state == "done"  # A one-shot job stores all or nothing.
        if not has_stored:
            record.written = record.traces = 0
        if not record.follows and record.rejects_path:
            with suppress(StreamerError):
                self._rejects_file = OutputFile.local(record.rejects_path, _shown_path(record.rejects_path))
                record.rejects_stamp = _stamp(self._rejects_file)

    def summary(self, root: Root) -> dict[str, Any]:
        """Returns what the page shows of the run: its record, and its progress while it runs."""
        if self.is_running:
            self._copy_counts()
        summary: dict[str, Any] = msgspec.structs.asdict(self.record)
        del summary["path"], summary["rejects_path"], summary["rejects_stamp"]
        rejects_path = self.record.rejects_path if self._has_rejects() else None
        summary["rejects_file"] = root.shown(rejects_path) if rejects_path else None
        if self.record.path:
            summary["output"] = root.shown(self.record.path) + (
                "/" if self.record.output.endswith("/") else ""
            )
        summary["segments"] = self._segments
        if self.is_running and self.job:
            progress = self.progress
            summary["phase"], summary["message"] = self._phase_and_message()
            # `share` is how much of the phase is done, and `buffer` has the ids in memory with their limit.
            summary["share"] = progress.done / progress.total if progress.total else None
            summary["can_cancel"] = self.scope is not None
            if isinstance(progress.counts, Status):
                summary["open_traces"] = progress.counts.open_traces
            if isinstance(self.job, TracesJob):
                summary["buffer"] = progress.buffered, self.job.buffer_size
        return summary

    def open_output(self) -> Output:
        """Opens the run's output for reading, or raises NothingStoredError with the reason. It blocks."""
        record = self.record
        if record.is_dry:
            raise NothingStoredError("A dry run stores nothing.")
        if record.state not in ("done", "opened") and not record.follows:
            if self.is_running:
                raise NothingStoredError(
                    "Its records appear here once they are stored, when it has finished."
                )
            raise NothingStoredError("This run was not completed, so it stored nothing.")
        is_database_or_bucket = is_url(self.location) and not self.location.lower().startswith("http")
        if not (record.path or is_database_or_bucket):
            raise NothingStoredError(f"What goes to {record.output_kind} cannot be read back.")
        # A file with one table does not hold that table's name, so the run supplies it.
        only_table = record.tables[0] if record.tables and len(record.tables) == 1 else None
        output = open_output(self.location, record.prefix, self._allow, only_table)
        if not output:
            absence = "is not there yet" if self.is_running else "is not there"
            raise NothingStoredError(f"{record.output} {absence}.")
        return output

    def tables_of(self, output: Output) -> list[str]:
        """Lists the output's tables that the page may show, since a database may hold many that are not this run's."""
        record = self.record
        stored = output.tables()
        if record.tables is None:
            return stored
        # A lone file, or the folder of a followed job, is all this job's. A database has no paths.
        if output.paths() and (record.follows or os.path.isfile(self.location)):
            return stored
        wanted = {name.lower() for name in record.tables}
        # In a database where "events" was some other table's name, the job wrote "trace_events" instead.
        trace_events = f"{record.prefix}trace_events"
        if record.is_traces and trace_events in stored:
            wanted.discard(f"{record.prefix}events".lower())
            wanted.add(trace_events.lower())
        # A name in another letter case counts only if no table has the exact one.
        exact = set(record.tables) & set(stored)
        exact_in_lower_case = {name.lower() for name in exact}
        return [
            name
            for name in stored
            if name.lower() in wanted and (name in exact or name.lower() not in exact_in_lower_case)
        ]

    def open_rejects(self) -> Rejects:
        """Opens the run's rejects for reading, or raises NothingStoredError with the reason. It blocks."""
        record = self.record
        if self._rejects_file:
            return Rejects(self._rejects_file, record.encoding)
        path = record.rejects_path
        if record.state == "opened" and record.path:
            path = rejects_beside(record.path)
        if not path or not os.path.isfile(path):
            if self.is_running and not record.follows:
                raise NothingStoredError("Its rejects appear here when it has finished.")
            if self._has_rejects() and not self.is_running:
                raise NothingStoredError("This run's rejects are in no file now.")
            raise NothingStoredError("No rejects.")
        self._allow(path)
        file = OutputFile.local(path, _shown_path(path))
        if record.rejects_stamp not in (None, _stamp(file)):
            raise NothingStoredError(f"{file.name} has been replaced since this run.")
        return Rejects(file, record.encoding)

    def has_earlier_rejects(self) -> bool:
        """Tells whether an opened output has been written to since the rejects file beside it was. It blocks."""
        output = self.record.path
        if self.record.state != "opened" or not output or not (rejects := rejects_beside(output)):
            return False
        return os.path.getmtime(output) > os.path.getmtime(rejects) + _COMMIT_SECONDS

    def _has_rejects(self) -> bool:
        """Tells whether any record was rejected. Lines with no trace id ("unrelated") are in no rejects file."""
        return any(reason != "unrelated" for reason in self.record.rejected)

    def _copy_counts(self) -> None:
        record = self.record
        counts = self.progress.counts
        rejects_path = self.progress.rejects_path
        record.seconds = time.monotonic() - self._began
        record.read = counts.read
        record.written = counts.written
        record.traces = counts.groups
        record.rejected = dict(sorted(counts.rejected.items()))
        record.rejects_path = rejects_path and local_path(rejects_path)
        self.add_tables(list(counts.tables))

    def _phase_and_message(self) -> tuple[str, str]:
        """Returns a word for what the job is doing, and a message if it is held up or is rejecting every record."""
        if not self.record.follows:
            return self.progress.phase, ""
        status = self.progress.counts
        if isinstance(status, Status):
            if status.trouble:
                # `problem` says why it is held up. The only other trouble is that it rejects every record.
                phase = "waiting" if status.problem else "rejecting"
                return phase, without_secrets(status.trouble)
            # `attempt_began` is set only while a write is being tried.
            seconds = time.monotonic() - status.attempt_began if status.attempt_began else 0
            if seconds > _SLOW_WRITE_SECONDS:
                return "waiting", f"A write to {self.record.output} has not ended after {seconds:.0f} s."
        if self._missing_inputs:
            names = ", ".join(self._missing_inputs)
            return "waiting", f"There is no {names}. If that is mistyped, mend the job's input."
        return "following", ""


def _count_visible_files(folder: str) -> int:
    return sum(not name.startswith(".") for _, _, names in os.walk(folder) for name in names)


def _stamp(file: OutputFile) -> tuple[int, int, int]:
    """Returns a file's inode, size and modification time, which tell it from a later file of the same name."""
    assert isinstance(file.stored, LocalFile)
    status = os.fstat(file.stored.fd)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _shown_path(path: str) -> str:
    """Spells a path for the page, from the working directory if it is under that."""
    return display_name(path.removeprefix(os.path.join(os.getcwd(), "")))
