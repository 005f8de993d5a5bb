"""Jobs that are made on the page, and kept under --root."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from streamer.errors import UsageError, explained
from streamer.job import CsvJob, TracesJob
from streamer.names import display_name, is_url
from streamer.outputs.rejects import default_rejects
from streamer.runners.plan import plan
from streamer.sources.discovery import Local
from streamer.tables.package import read_resources

_MOST_FILES = 2000


class Form(msgspec.Struct, forbid_unknown_fields=True):
    """It names a configured `job`, or else all the rest."""

    job: str = ""
    command: Literal["csv", "traces"] = "csv"
    input: str = ""
    schema: str = ""
    output: str = ""
    if_exists: str = ""
    profile: Literal["single", "balanced", "max"] = "max"
    confirmed: bool = False


class Root:
    def __init__(self, folder: str) -> None:
        self.path = os.path.realpath(folder)
        if not os.path.isdir(self.path):
            raise UsageError(f"--root {display_name(folder)} is not a folder")

    def files(self) -> list[str]:
        def walk() -> Iterator[str]:
            for folder, folders, names in os.walk(self.path):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                for path in (
                    os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")
                ):
                    if self._holds(path):
                        yield display_name(os.path.relpath(path, self.path))

        return list(islice(walk(), _MOST_FILES))

    def job(self, form: Form) -> TracesJob | CsvJob:
        if not form.input or not form.output:
            raise UsageError("choose an input and an output")
        given, output = (self._path(form.input),), self._path(form.output)
        if form.command == "traces":
            return TracesJob(input=given, output=output, mode=form.profile, if_exists=form.if_exists or None)
        schema = self._path(form.schema) if form.schema else None
        return CsvJob(
            input=given, output=output, mode=form.profile, if_exists=form.if_exists or None, schema=schema
        )

    def require_inside(self, job: TracesJob | CsvJob) -> None:
        """Checks what the job's paths lead to in turn: links in its folders, and a package's schemas."""
        if os.path.realpath(job.output) == self.path:
            raise UsageError("choose an output below the root, not the root itself")
        request = plan(job)
        paths = [given.path for given in request.inputs if isinstance(given, Local)]
        paths += [default_rejects(request.destination) or job.output]
        if request.destination.folder and os.path.isdir(job.output):
            paths += [os.path.join(job.output, name) for name in os.listdir(job.output)]
        for path in paths:
            self._require(path)
        if isinstance(job, CsvJob) and (schema := job.schema):
            self._require_schemas(schema)

    def _require_schemas(self, path: str) -> None:
        def load(named: str) -> bytes:
            return self._read(os.path.join(os.path.dirname(path), named))

        for resource in read_resources(self._read(path), load, display_name(path)):
            for named in resource.named_files:
                self._require(os.path.join(os.path.dirname(path), named))

    def _read(self, path: str) -> bytes:
        self._require(path)
        with explained(f"read the schema {display_name(path)}"):
            return Path(path).read_bytes()

    def _path(self, given: str) -> str:
        """As the command line would have it, from the working directory."""
        if is_url(given) or "\0" in given:
            raise UsageError("the page takes only paths; a URL goes in a job of streamer.toml")
        self._require(path := os.path.join(self.path, given))
        self._require(relative := os.path.relpath(path))
        return ("./" if relative.startswith("-") else "") + relative + "/" * given.endswith("/")

    def _require(self, path: str) -> None:
        if not self._holds(path):
            raise UsageError(
                f"{display_name(os.path.relpath(path, self.path))} is outside the dashboard's --root"
            )

    def _holds(self, path: str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)
