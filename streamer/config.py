"""Reads streamer.toml, which has a [jobs.NAME] table for each job and options for the whole process."""

import difflib
import glob
import os
import re
import tomllib
from typing import Any, Literal, NamedTuple

import msgspec

from streamer.errors import UsageError, explained
from streamer.job import QUANTITIES, CsvJob, Job, TracesJob, is_toml, option_named, quantity
from streamer.names import display_name, has_wildcards, is_url

COMMANDS: dict[str, type[Job]] = {"traces": TracesJob, "csv": CsvJob}
# The options whose values are paths. In a config file they are relative to the file's folder.
PATHS = ("input", "output", "schema", "rejects", "stats", "state", "temp_dir", "log_file")


class Process(msgspec.Struct):
    """The options that hold for the whole process, wherever in the file they stand."""

    listen: str | None = None
    quiet: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_file: str | None = None


class Config(NamedTuple):
    jobs: dict[str, Job]
    process: Process


def is_config(path: str) -> bool:
    """Tells whether a path given to `streamer ui` is a config file, and not an output to open."""
    if path.lower().endswith(".toml"):
        return True
    if not os.path.isfile(path):
        # A pipe or a device cannot be looked into without using it up. It can be no output, so it counts as a config.
        return os.path.exists(path) and not os.path.isdir(path)
    with explained(f"read {display_name(path)}"), open(path, "rb") as file:
        head = file.read(1 << 16)
    is_text = b"\0" not in head
    # It looks for a line such as [jobs.web] or jobs.web.input = ...
    names_jobs = re.search(rb"(?m)^[ \t]*\[?[ \t]*jobs\b", head)
    return is_text and bool(names_jobs)


def read_config(path: str) -> Config:
    with explained(f"read {display_name(path)}"), open(path, "rb") as file:
        try:
            return _parse_config(tomllib.load(file), os.path.dirname(path))
        except (UsageError, ValueError) as error:
            raise UsageError(f"{display_name(path)}: {error}") from None


def _parse_config(document: dict[str, Any], folder: str) -> Config:
    tables = msgspec.convert(document.pop("jobs", {}), dict[str, dict[str, Any]])
    if not tables:
        raise UsageError("it has no [jobs.NAME] tables")
    process_options = _parse_options(document, Process.__struct_fields__, folder)
    jobs = {}
    for name, table in tables.items():
        try:
            jobs[name] = _parse_job(table, folder, process_options)
        except (UsageError, ValueError) as error:
            raise UsageError(f"job {name}: {error}") from None
    return Config(jobs, msgspec.convert(process_options, Process))


def _parse_job(table: dict[str, Any], folder: str, process_options: dict[str, Any]) -> Job:
    """Builds the job of one table. Any options of the whole process in it are added to `process_options`."""
    kind = COMMANDS.get(str(table.pop("command", "traces")))
    if not kind:
        raise UsageError('command must be "traces" or "csv"')
    options = _parse_options(table, (*kind.__struct_fields__, *Process.__struct_fields__), folder)
    for key in options.keys() & set(Process.__struct_fields__):
        value = options.pop(key)
        if process_options.setdefault(key, value) != value:
            raise UsageError(f"{key} is for the whole process, and has two values")
    if "input" not in options:
        raise UsageError("it has no input")
    return job_from(kind, options)


def job_from(kind: type[Job], options: dict[str, Any]) -> Job:
    """Builds a job from its options, of which any may be text, as on the command line. Raises UsageError."""
    values = {}
    for field in msgspec.structs.fields(kind):
        if field.name not in options:
            continue
        value = options[field.name]
        if isinstance(value, str):
            if field.type == tuple[str, ...]:
                value = [value]
            elif field.name in QUANTITIES:
                value = quantity(field.name, value)
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"{option_named(field.name)}: {error}") from None
    return kind(**values)


def _parse_options(table: dict[str, Any], fields: tuple[str, ...], folder: str) -> dict[str, Any]:
    """Returns a TOML table's values by field name, each put through `_expand_value`.

    A key may be spelled with - or _. One that names none of `fields` raises UsageError.
    """
    # A field ends in _ if its name is a keyword, as from_ does.
    field_by_key = {field.rstrip("_").replace("_", "-"): field for field in fields}
    options: dict[str, Any] = {}
    for key, value in table.items():
        field = field_by_key.get(key.replace("_", "-"))
        if not field:
            guesses = difflib.get_close_matches(key, field_by_key, n=1)
            hint = f"; did you mean {guesses[0]}?" if guesses else ""
            raise UsageError(f"unknown key {key}{hint}")
        if isinstance(value, list):
            options[field] = [_expand_value(item, field, folder) for item in value]
        else:
            options[field] = _expand_value(value, field, folder)
    return options


def _expand_value(value: object, field: str, folder: str) -> object:
    """Fills in each ${VARIABLE} from the environment, and puts `folder` before a relative path."""
    if not isinstance(value, str):
        return value
    value = re.sub(r"\$\{(\w+)\}", _environment_value, value)
    is_path = field in PATHS or (field == "format" and is_toml(value))
    if not is_path or value in ("-", "") or is_url(value):
        return value
    is_glob = field == "input" and has_wildcards(value)
    if is_glob:  # The folder's name must not become part of the pattern.
        folder = glob.escape(folder)
    return os.path.join(folder, value)


def _environment_value(reference: re.Match[str]) -> str:
    name = reference[1]
    if name not in os.environ:
        raise UsageError(f"the environment variable {name} is not set")
    return os.environ[name]
