"""Previews an input before a job is run on it: what it is, and what the job makes of its first records.

An *input* is a file or URL that the job names. A *source* is one stream of content in it: the whole file, or one
*member* of an archive.
"""

import os
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any, NamedTuple

import anyio
import msgspec
from anyio import to_thread

from streamer.engine.protocols import Source
from streamer.engine.reading.lines import last_line_end
from streamer.engine.records import MAX_RECORD_BYTES
from streamer.errors import StreamerError, UsageError, raising_first_failure
from streamer.job import CsvJob, TracesJob
from streamer.names import counted, without_codec_suffix
from streamer.outputs.callback import CallbackDestination, CallbackWriter
from streamer.outputs.own_files import OwnFiles
from streamer.results.heads import TraceHead, head_of
from streamer.runners import once
from streamer.runners.plan import Request
from streamer.sources.blobs import MemoryBlob
from streamer.sources.discovery import Input, Local, find_inputs
from streamer.sources.opening import Opener
from streamer.tables.encoding.encoders import RowEncoder, text_of
from streamer.tables.schemas.table import Table
from streamer.traces.objects import trace_of
from streamer.web.form import error_message
from streamer.web.log_book import LogSource, log_source

SAMPLE_BYTES = 256 << 10
_SHOWN_RECORDS = 8
_MOST_NAMES = 200  # of files or members
_CELL_CHARACTERS = 200
_TIMEOUT_SECONDS = 15
_is_csv_name = re.compile(r"(?i)\.[ct]sv$").search
_is_log_name = re.compile(r"(?i)\.(log|jsonl?|ndjson|logfmt)([.-][\d-]+)?$").search
# JSON, or a first line with a time of day that no CSV separator sets apart as a cell.
_starts_like_log = re.compile(rb"\s*(\[?\s*\{|[^,;\t|\n]*\d\d:\d\d:\d\d(,\d+)?[^,;\t|\n]*( |$))").match
_starts_like_indented_json = re.compile(rb"\s*(\[\s*)?[\[{][ \t]*\r?\n").match
# The options that are reset for a preview, since they would make it write, wait or need more than its sample.
_IGNORED_OPTIONS = (
    *("member", "output", "to", "if_exists", "widen", "db_schema", "max_rejects", "stats", "cluster"),
    *("follow", "state", "from_", "group_by", "emit", "skip_footer"),
)


class Preview(msgspec.Struct):
    """What the page shows of an input. The names of its fields are keys that `static/form.js` reads."""

    command: str = ""
    kind: str = ""  # in words, as in "CSV, in 3 files"
    source: str = ""  # the name of the file or member that was sampled
    is_whole: bool = False  # whether the sample is all of that source
    files: list[str] = []  # the inputs' names, if there are several
    members: list[tuple[str, int, bool]] = []  # name, size, and whether the job reads it
    more: int = 0  # how many further files or members are not listed
    columns: list[tuple[str, str]] = []  # name and type
    rows: list[list[str | None]] = []
    traces: list[TraceHead] = []
    read: int = 0  # how many records the sample has
    rejected: dict[str, int] = {}  # counts by reason
    notes: list[str] = []
    problem: str = ""
    suggested_output: str = ""


class _Sample(NamedTuple):
    data: bytes
    is_whole: bool  # whether it is all that its source has


class _Sampler(CallbackWriter):
    """Keeps a job's columns and its first few records, in place of writing them."""

    def __init__(self) -> None:
        async def take(table: str, data: bytes) -> None:
            lines = data.split(b"\n")[:-1]
            self.lines += lines[: _SHOWN_RECORDS - len(self.lines)]

        super().__init__(take)
        self.lines: list[bytes] = []
        self.columns: list[tuple[str, str]] = []

    async def open(self, table: Table, may_drop: bool = False) -> tuple[Table, RowEncoder]:
        self.columns = [(field.name, field.type) for field in table.fields]
        return await super().open(table, may_drop)


async def detect_command(job: TracesJob) -> str:
    """Returns "traces" if the job's input seems to be logs, and otherwise "csv".

    The files' names decide if they can, and otherwise the first input's content does. An input that cannot be
    opened counts as CSV.
    """
    try:
        inputs = await _find_inputs(job)
    except StreamerError as error:
        raise UsageError(f"{error}, so choose the input's kind") from None
    names = [input.path if isinstance(input, Local) else str(input) for input in inputs]
    if command := _command_by_names(names):
        return command
    inputs = _without_pipes(inputs)
    if not inputs:
        raise UsageError("a pipe can be read only once, so choose the input's kind")
    with suppress(StreamerError), raising_first_failure(), anyio.move_on_after(_TIMEOUT_SECONDS):
        async with AsyncExitStack() as cleanup:
            sources = await Opener(job, cleanup).sources(inputs)
            if command := _command_by_names([source.name for source in sources]):
                return command
            if not sources:
                return "csv"
            sample, _ = await _read_sample(sources[0])
        if _starts_like_log(sample):
            return "traces"
        if sample:
            trial = Preview()  # The input is a log if reading it as one gives any trace.
            await _preview_traces(job, sources[0].name, sample, trial)
            if trial.traces:
                return "traces"
    return "csv"


async def preview(job: TracesJob | CsvJob) -> Preview:
    """Runs the job on the start of its input, and writes nothing. What stops it becomes the `problem`."""
    result = Preview(job.command)
    # With no name, the job's messages become the preview's notes, and stay out of the log.
    previous_source = log_source.set(LogSource(name=None, notes=result.notes))
    try:
        with raising_first_failure(), anyio.fail_after(_TIMEOUT_SECONDS):
            await _fill_preview(job, result)
    except TimeoutError:
        result.problem = f"The input could not be read within {_TIMEOUT_SECONDS} s. The job may still run."
    except StreamerError as error:
        result.problem = error_message(error)
    finally:
        log_source.reset(previous_source)
    return result


async def _fill_preview(job: TracesJob | CsvJob, result: Preview) -> None:
    """Fills in the preview step by step, so that it keeps what was learnt before any failure."""
    inputs = await _find_inputs(job)
    result.kind = "A log" if job.reads_logs else "CSV"
    inputs = _without_pipes(inputs)
    if not inputs:
        result.kind += ", from a pipe that can be read only once"
        return
    async with AsyncExitStack() as cleanup:
        opener = Opener(job, cleanup)
        sources = await opener.sources(inputs)
        origin = opener.origins[sources[0]] if sources else None
        # Only a member of an archive has an `entry`, and only an archive can give no source at all.
        is_one_archive = len(inputs) == 1 and (not origin or origin.entry)
        if is_one_archive:
            await _list_members(opener, inputs[0], result)
        elif len(sources) > 1:
            _list_files(sources, result)
        if not origin:
            raise StreamerError("found no members to read; choose with --member")
        if origin.is_compressed:
            result.kind += ", compressed"
        result.source = sources[0].name
        sample, result.is_whole = await _read_sample(sources[0])
    if isinstance(job, CsvJob):
        await _preview_rows(job, result.source, sample, result)
    else:
        await _preview_traces(job, result.source, sample, result)


async def _find_inputs(job: TracesJob | CsvJob) -> list[Input]:
    # A job keeps the files that it writes out of its inputs. A preview writes none.
    return await to_thread.run_sync(find_inputs, job, OwnFiles(files=[]))


async def _list_members(opener: Opener, archive: Input, result: Preview) -> None:
    chosen = {member.name for member in opener.members.values()}
    directory = await opener.directory(archive)
    members = [entry.member for entry in directory.entries]
    result.members = [(member.name, member.size, member.name in chosen) for member in members[:_MOST_NAMES]]
    result.more = max(0, len(members) - _MOST_NAMES)
    result.kind += f", in an archive of {counted(len(members), 'member')}"


def _list_files(sources: Sequence[Source], result: Preview) -> None:
    result.files = [source.name for source in sources[:_MOST_NAMES]]
    result.more = max(0, len(sources) - _MOST_NAMES)
    result.kind += f", in {len(sources):,} files"


async def _preview_traces(job: TracesJob, name: str, sample: bytes, result: Preview) -> None:
    lines = await _run_on_sample(job, name, sample, result)
    result.traces = [head_of(trace_of(line)) for line in lines]


async def _preview_rows(job: CsvJob, name: str, sample: bytes, result: Preview) -> None:
    skip_footer = job.skip_footer if result.is_whole else None  # Only a whole sample ends in the footer.
    lines = await _run_on_sample(job, name, sample, result, skip_footer=skip_footer)
    rows = (msgspec.json.decode(line, type=dict[str, msgspec.Raw]) for line in lines)
    result.rows = [list(map(_cell_text, row.values())) for row in rows]


def _cell_text(value: msgspec.Raw) -> str | None:
    text = text_of(value)
    return None if text is None else text[:_CELL_CHARACTERS]


async def _run_on_sample(
    job: TracesJob | CsvJob, name: str, sample: bytes, result: Preview, **options: Any
) -> list[bytes]:
    """Dry-runs the job on the sample with these `options`, and returns its first records as lines of JSON.

    It puts the run's counts and columns in `result`.
    """
    fields = msgspec.structs.fields(job)
    changes = {field.name: field.default for field in fields if field.name in _IGNORED_OPTIONS}
    changes |= {"dry_run": True, "rejects": os.devnull, "workers": 0, **options}
    job = msgspec.structs.replace(job, **changes, encoding="utf-8")  # The source has converted the sample.
    sampler = _Sampler()
    stats = await once.run(Request(job, CallbackDestination(job, sampler), [MemoryBlob(name, sample)]))
    result.read = stats.read
    result.rejected = stats.rejected
    result.columns = sampler.columns
    return sampler.lines


async def _read_sample(source: Source) -> _Sample:
    """Returns the source's first whole records.

    It reads past SAMPLE_BYTES if the first record is longer, as when a whole trace export is one JSON object.
    """
    sample = bytearray()
    # The one further byte tells a longer source from one of exactly SAMPLE_BYTES.
    async with aclosing(source.blocks(SAMPLE_BYTES + 1)) as blocks:
        async for block in blocks:
            sample += block
            if len(sample) <= SAMPLE_BYTES:
                continue
            if end := _records_end(sample):
                return _Sample(bytes(sample[:end]), is_whole=False)
            if len(sample) > MAX_RECORD_BYTES:  # No job would take this record, so its end is not waited for.
                return _Sample(bytes(sample), is_whole=False)
    return _Sample(bytes(sample), is_whole=True)


def _records_end(sample: bytearray) -> int:
    """Returns where the last whole record ends, or 0 if none does.

    That is after a line's end or, in indented JSON, after a closing bracket that starts a line.
    """
    if not _starts_like_indented_json(sample):
        return last_line_end(bytes(sample), len(sample))
    return max((bracket.end() for bracket in re.finditer(rb"\n[]}]", sample)), default=0)


def _without_pipes(inputs: Sequence[Input]) -> list[Input]:
    """Leaves out pipes and devices, since a preview would use up what the job needs to read."""
    return [input for input in inputs if not (isinstance(input, Local) and input.is_pipe)]


def _command_by_names(names: Sequence[str]) -> str | None:
    """Returns the command that most of these file names suggest, or None if none suggests one."""
    bare_names = [without_codec_suffix(name) for name in names]
    csv_count = sum(1 for name in bare_names if _is_csv_name(name))
    log_count = sum(1 for name in bare_names if _is_log_name(name))
    if not (csv_count or log_count):
        return None
    return "csv" if csv_count >= log_count else "traces"
