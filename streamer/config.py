"""Reading streamer.toml."""

import difflib
import glob
import os
import re
import tomllib
from typing import Any, Literal, NamedTuple

import msgspec

from streamer.errors import UsageError, explained
from streamer.job import UNITS, CsvJob, Job, TracesJob, is_toml, option_named, quantity
from streamer.names import display_name, is_url

COMMANDS: dict[str, type[Job]] = {"traces": TracesJob, "csv": CsvJob}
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
    """Whether it is a file of jobs, and not an output."""
    if path.lower().endswith(".toml") or not os.path.isfile(path):
        return path.lower().endswith(".toml") or (os.path.exists(path) and not os.path.isdir(path))
    with explained(f"read {display_name(path)}"), open(path, "rb") as file:
        head = file.read(1 << 16)
    return b"\0" not in head and bool(re.search(rb"(?m)^[ \t]*\[?[ \t]*jobs\b", head))


def read_config(path: str) -> Config:
    with explained(f"read {display_name(path)}"), open(path, "rb") as file:
        try:
            return _config(tomllib.load(file), os.path.dirname(path))
        except (UsageError, ValueError) as error:
            raise UsageError(f"{display_name(path)}: {error}") from None


def _config(document: dict[str, Any], folder: str) -> Config:
    tables = msgspec.convert(document.pop("jobs", {}), dict[str, dict[str, Any]])
    if not tables:
        raise UsageError("it has no [jobs.NAME] tables")
    process = _options(document, Process.__struct_fields__, folder)
    jobs = {}
    for name, table in tables.items():
        try:
            if not (kind := COMMANDS.get(str(table.pop("command", "traces")))):
                raise UsageError('command must be "traces" or "csv"')
            options = _options(table, (*kind.__struct_fields__, *Process.__struct_fields__), folder)
            for key in options.keys() & set(Process.__struct_fields__):
                if process.setdefault(key, value := options.pop(key)) != value:
                    raise UsageError(f"{key} is for the whole process, and has two values")
            if "input" not in options:
                raise UsageError("it has no input")
            jobs[name] = job_from(kind, options)
        except (UsageError, ValueError) as error:
            raise UsageError(f"job {name}: {error}") from None
    return Config(jobs, msgspec.convert(process, Process))


def job_from(kind: type[Job], options: dict[str, Any]) -> Job:
    """Any value may be text, as on the command line. Raises UsageError."""
    values = {}
    for field in (own for own in msgspec.structs.fields(kind) if own.name in options):
        if isinstance(value := options[field.name], str):
            if field.type == tuple[str, ...]:
                value = [value]
            elif field.name in UNITS:
                value = quantity(field.name, value)
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"{option_named(field.name)}: {error}") from None
    return kind(**values)


def _options(table: dict[str, Any], fields: tuple[str, ...], folder: str) -> dict[str, Any]:
    names = {field.rstrip("_").replace("_", "-"): field for field in fields}
    options = {}
    for key, value in table.items():
        if not (field := names.get(key.replace("_", "-"))):
            guesses = difflib.get_close_matches(key, names, 1)
            raise UsageError(f"unknown key {key}" + "".join(f"; did you mean {guess}?" for guess in guesses))
        values = [_expanded(item, field, folder) for item in (value if isinstance(value, list) else [value])]
        options[field] = values if isinstance(value, list) else values[0]
    return options


def _expanded(value: object, field: str, folder: str) -> object:
    def variable(name: re.Match[str]) -> str:
        if name[1] not in os.environ:
            raise UsageError(f"the environment variable {name[1]} is not set")
        return os.environ[name[1]]

    if not isinstance(value, str):
        return value
    value = re.sub(r"\$\{(\w+)\}", variable, value)
    is_path = field in PATHS or (field == "format" and is_toml(value))
    if not is_path or value in ("-", "") or is_url(value):
        return value
    return os.path.join(
        glob.escape(folder) if field == "input" and glob.escape(value) != value else folder, value
    )
