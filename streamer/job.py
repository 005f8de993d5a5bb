"""Defines jobs, which say what to run, and checks their options.

Fields are named after the command line's long options, whose help is in `cli/options.py`. A *followed* job is one with
--follow, which keeps reading until it is stopped. Any other is *one-shot*.
"""

import codecs
import os
import re
from typing import ClassVar, TypeVar, get_origin

import msgspec
from msgspec.structs import force_setattr

from streamer import registry
from streamer.engine.records import MAX_RECORD_BYTES
from streamer.engine.workers.cores import usable_cores
from streamer.errors import UsageError
from streamer.names import display_name
from streamer.regexes import check_pattern, is_linear
from streamer.tables.layout.options import FileOptions
from streamer.traces.times import option_duration
from streamer.zones import zone_named

POLICIES = ("fail", "append", "update", "replace", "recreate")
COLUMN_TYPES = (
    "string",
    "integer",
    "number",
    "double",
    "boolean",
    "date",
    "time",
    "datetime",
    "instant",
    "year",
)
MODES = ("conservative", "single", "balanced", "aggressive", "max")
_TIME_UNITS = ("s", "ms", "us", "ns")
_BYTES = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 1 << 10,
    "mib": 1 << 20,
    "gib": 1 << 30,
}
_DURATIONS = ("timeout", "wait", "expire", "settle", "segment_age")
QUANTITIES = (*_DURATIONS, "segment_size", "split_size")  # the options that may be written with a unit
_MINIMUMS = {
    "connections": 1,
    "workers": 0,
    "writers": 1,
    "max_rejects": 0,
    "buffer_size": 1,
    "evict_batch": 1,
    "chunk_size": 1,
}


def choices() -> dict[str, tuple[str, ...]]:
    """Returns the allowed values of each option that takes one of a few, by field name."""
    return {
        "from_": ("start", "end"),
        "to": tuple(registry.FILE_TYPES),
        "if_exists": POLICIES,
        "format": ("auto", *registry.LOG_SHAPES, *registry.LOG_FORMATS),
        "incomplete": ("keep", "reject"),
        "emit": ("trees", "otlp"),
        "time_unit": _TIME_UNITS,
        "duration_unit": _TIME_UNITS,
        "ragged": ("pad", "reject"),
    }


def option_named(field: str) -> str:
    """Spells a field's name as its long option, such as --dry-run for dry_run."""
    return "--" + field.rstrip("_").replace("_", "-")


def quantity(option: str, text: str) -> float:
    """Converts a duration such as 500ms to seconds, or a size such as 64MiB to bytes. `option` is in QUANTITIES."""
    if option in _DURATIONS:
        try:
            return option_duration(text, unit="s") / 10**9
        except ValueError:
            raise UsageError(
                f"{option_named(option)} is written like 500ms, 30s or 10m, not {text}"
            ) from None
    parts = re.fullmatch(r"(?P<number>\d{1,15}(?:\.\d+)?) ?(?P<unit>[a-z]*)", text.lower())
    if not parts or parts["unit"] not in _BYTES:
        raise UsageError(f"{option_named(option)} is written like 64MiB, not {text}")
    return round(float(parts["number"]) * _BYTES[parts["unit"]])


def is_toml(path: object) -> bool:
    return isinstance(path, str) and path.lower().endswith(".toml")


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """Holds the options that every kind of job has. Making one with a bad option raises UsageError."""

    command: ClassVar[str]  # its name on the command line
    reads_logs: ClassVar[bool]  # True for a job that reads logs, and False for one that reads CSV files

    input: tuple[str, ...] = ("-",)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    member: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    connections: int = 4
    timeout: float = 30
    encoding: str = "utf-8"
    timezone: str | None = None
    output: str = "-"
    to: str | None = None
    force: bool = False
    if_exists: str | None = None
    table_prefix: str = ""
    dry_run: bool = False
    rejects: str | None = None
    max_rejects: int | None = None
    stats: str | None = None
    mode: str = "aggressive"
    workers: int | None = None
    buffer_size: int = 100_000
    evict_batch: int = 100
    chunk_size: int = 2 << 20
    temp_dir: str | None = None
    writers: int | None = None
    cluster: str | None = None
    split_size: int = 16 << 20
    follow: bool = False
    state: str | None = None
    from_: str | None = None
    wait: float = 30
    expire: float = 600
    settle: float = 30
    segment_size: int = 64 << 20
    segment_age: float = 5

    def __post_init__(self) -> None:
        self._normalise_values()
        self._check_quantities()
        self._check_choices()
        self._check_counts()
        self._check_cluster()
        self._check_places()
        if self.mode.lower() not in MODES:
            raise UsageError(f"--mode must be one of {', '.join(MODES)}, not {self.mode}")
        self._check_timezone()
        self._check_encoding()

    def _normalise_values(self) -> None:
        """Converts what callers may pass to the fields' types: lists, single strings, Paths, and text such as "30s"."""
        for field in msgspec.structs.fields(self):
            name = field.name
            value = getattr(self, name)
            if get_origin(field.type) is tuple:
                items = [value] if isinstance(value, str | os.PathLike) else value
                force_setattr(self, name, tuple(map(os.fspath, items)))
            elif name in QUANTITIES and isinstance(value, str):
                force_setattr(self, name, quantity(name, value))
            elif isinstance(value, os.PathLike):
                force_setattr(self, name, os.fspath(value))

    def _check_quantities(self) -> None:
        for name in QUANTITIES:
            value = getattr(self, name)
            may_be_zero = name not in ("timeout", "segment_size", "split_size")
            if not 0 <= value < 1e12 or (value == 0 and not may_be_zero):
                lowest = "0 or more" if may_be_zero else "more than 0"
                raise UsageError(
                    f"{option_named(name)} is out of range: it must be {lowest}, and under 10^12"
                )

    def _check_choices(self) -> None:
        for name, allowed in choices().items():
            value = getattr(self, name, None)
            if value is None or value in allowed:
                continue
            if name == "format" and is_toml(value):
                continue
            others = ", or a FILE.toml" if name == "format" else ""
            raise UsageError(f"{option_named(name)} must be one of {', '.join(allowed)}{others}, not {value}")

    def _check_counts(self) -> None:
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise UsageError(f"{option_named(name)} must be at least {minimum}, not {value}")
        if self.chunk_size > MAX_RECORD_BYTES:
            raise UsageError(f"--chunk-size must be at most {MAX_RECORD_BYTES}")

    def _check_cluster(self) -> None:
        if self.cluster is None:
            return
        if not re.fullmatch(r"local|(tcp://|tls://)?[^/@\s]+:\d{1,5}", str(self.cluster)):
            raise UsageError("--cluster is local, or a Dask scheduler's address such as tcp://scheduler:8786")
        if self.follow:
            raise UsageError("--cluster is for one-shot runs, and cannot go with --follow")

    def _check_places(self) -> None:
        """Refuses a URL that would be taken for the path of a local folder, such as ./s3:/bucket/."""
        if re.match(r"[A-Za-z][\w+]+:/(?!/)", self.output):
            raise UsageError("--output looks like a URL that lacks a slash; a local path can start with ./")
        for name in ("state", "temp_dir"):
            if re.match(r"[A-Za-z][\w+]+:/", getattr(self, name) or ""):
                raise UsageError(f"{option_named(name)} must be a local folder, and not a URL")

    def _check_timezone(self) -> None:
        try:
            zone_named(self.timezone or "UTC")
        except ValueError:
            raise UsageError(
                f"--timezone {self.timezone} is not known; write it like Europe/Paris or +02:00"
            ) from None

    def _check_encoding(self) -> None:
        try:
            "".encode(self.encoding)  # Unlike `codecs.lookup`, this also refuses codecs such as base64.
        except (LookupError, ValueError):
            raise UsageError(f"--encoding {self.encoding} is no text encoding that Python knows") from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} to {display_name(self.output)}>"  # Its options may hold secrets.

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def may_stall(self) -> bool:
        """Tells whether a user's regular expression could backtrack for ever.

        Parsing must then be left to worker processes, which can be killed.
        """
        return False

    @property
    def reloads(self) -> bool:
        """Tells whether a followed job loads each file whole, and not line by line."""
        return False

    @property
    def emits_otlp(self) -> bool:
        return False

    def worker_count(self) -> int:
        """Returns how many worker processes to use. With 0, all the work is done in this process."""
        fewest = 1 if self.may_stall else 0
        return max(self._workers_wanted(), fewest)

    def _workers_wanted(self) -> int:
        if self.workers is not None:
            return self.workers
        match self.mode.lower():
            case "conservative" | "single":
                return 0
            case "balanced":
                return max(1, usable_cores() - 2)
            case _:
                return usable_cores()


class TracesJob(Job, frozen=True, kw_only=True):
    """Turns service logs into call trees."""

    command = "traces"
    reads_logs = True

    format: str | None = None
    field: tuple[str, ...] = ()
    pattern: str | None = None
    id: str | None = None
    incomplete: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    duration_unit: str | None = None
    keep: tuple[str, ...] = ()
    emit: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.if_exists == "recreate":
            raise UsageError("--if-exists recreate is for CSV files; use replace")
        if self.format and self.pattern is not None:
            raise UsageError("give --format or --pattern, not both")
        if self.format == "lines" and (self.field or self.keep or self.time_unit or self.duration_unit):
            raise UsageError("--field, --keep and the units do not apply to --format lines")
        for option, pattern in (("--pattern", self.pattern), ("--id", self.id)):
            if pattern is not None:
                check_pattern(option, pattern)

    @property
    def emits_otlp(self) -> bool:
        return self.emit == "otlp"

    @property
    def definitions_file(self) -> str | None:
        """Returns the path of the TOML file that `format` names, or None if it names none."""
        return self.format if is_toml(self.format) else None

    @property
    def may_stall(self) -> bool:
        patterns = [pattern for pattern in (self.pattern, self.id) if pattern]
        return not all(map(is_linear, patterns))


class CsvJob(Job, frozen=True, kw_only=True):
    """Turns CSV files into validated rows."""

    command = "csv"
    reads_logs = False

    schema: str | None = None
    key: tuple[str, ...] = ()
    table: str | None = None
    delimiter: str | None = None
    skip_lines: int | None = None
    no_header: bool = False
    no_trim: bool = False
    group_by: str | None = None
    quote: str | None = None
    escape: str | None = None
    comment: str | None = None
    null: tuple[str, ...] = ()
    skip_footer: int | None = None
    ragged: str | None = None
    decimal: str | None = None
    day_first: bool = False
    month_first: bool = False
    infer: bool = False
    add_columns: bool = False
    rename: tuple[str, ...] = ()
    type: tuple[str, ...] = ()
    exact: bool = False
    skip_after_header: int | None = None
    row_names: bool = False
    db_schema: str | None = None
    set: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    widen: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if problem := self.file_options.problem():
            raise UsageError(problem)
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal must be . or ,")
        if self.day_first and self.month_first:
            raise UsageError("give --day-first or --month-first, not both")
        if self.infers and self.schema:
            raise UsageError(f"give {'--type' if self.type else '--infer'} or --schema, not both")
        if not all(name and type in COLUMN_TYPES for name, type in self.column_types.items()):
            raise UsageError(f"--type is COLUMN=TYPE, with one of {', '.join(COLUMN_TYPES)}")
        if not all(old and new for old, new in self.renames.items()):
            raise UsageError("--rename is OLD=NEW")
        if not all(given.find("=") > 0 for given in self.set):
            raise UsageError("--set is NAME=TEXT")
        if self.group_by is not None and self.follow:
            raise UsageError("--group-by is for one-shot runs")
        if self.group_by is not None and self.cluster:
            raise UsageError("--group-by runs on one machine; leave out --cluster")

    @property
    def reloads(self) -> bool:
        return self.if_exists == "update" or self.replaces

    @property
    def replaces(self) -> bool:
        return self.if_exists in ("replace", "recreate")

    @property
    def infers(self) -> bool:
        return self.infer or bool(self.type)

    @property
    def column_types(self) -> dict[str, str]:
        """Returns the type that --type gives each column that it names."""
        types = {}
        for given in self.type:
            name, _, type = given.rpartition("=")
            types[name] = "string" if type.lower() == "text" else type.lower()
        return types

    @property
    def file_options(self) -> FileOptions:
        """Returns what the options say about the input files' layout, with None for all that is to be detected."""
        return FileOptions(
            delimiter="\t" if self.delimiter in ("tab", "TAB", "\\t") else self.delimiter,
            quote=self.quote,
            escape=self.escape,
            comment=self.comment,
            skip_lines=self.skip_lines,
            skip_footer=self.skip_footer,
            no_header=self.no_header or None,  # A flag that is not given leaves the matter open.
            no_trim=self.no_trim or None,
            ragged=self.ragged,
            null=self.null or None,
            exact=self.exact or None,
            skip_after_header=self.skip_after_header,
            row_names=self.row_names or None,
        )

    @property
    def is_day_first(self) -> bool | None:
        """Tells whether a date has its day before its month, or returns None if no option says."""
        if self.day_first or self.month_first:
            return self.day_first
        return None

    @property
    def renames(self) -> dict[str, str]:
        """Returns the new name of each renamed column, by its old name."""
        new_names = {}
        for rename in self.rename:
            old, _, new = rename.rpartition("=")
            new_names[old] = new
        return new_names

    @property
    def has_csv_rejects(self) -> bool:
        return (self.rejects or "").lower().endswith((".csv", ".csv.gz"))


class SchemaJob(CsvJob, frozen=True, kw_only=True):
    """Reads CSV files and proposes a Table Schema for them."""


JobT = TypeVar("JobT", bound=Job)
