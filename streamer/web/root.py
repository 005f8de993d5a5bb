"""Keeping the paths that come from the page under --root."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from streamer.errors import UsageError
from streamer.job import CsvJob, Job
from streamer.names import display_name, is_url
from streamer.outputs.own_files import OwnFiles
from streamer.outputs.rejects import rejects_path
from streamer.outputs.resolving import destination_of
from streamer.runners.binding import load_resources
from streamer.sources.discovery import Local, find_inputs, is_glob

_MOST_FILES = 2000


class Root:
    def __init__(self, folder: str) -> None:
        self.path = os.path.realpath(folder)
        if not os.path.isdir(self.path):
            raise UsageError(f"--root {display_name(folder)} is not a folder")

    def files(self) -> list[str]:
        """And folders, which end in a slash."""

        def walk() -> Iterator[str]:
            for folder, folders, names in os.walk(self.path):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                for name in [*sorted(names), *(f"{own}/" for own in folders)]:
                    if not name.startswith(".") and self.holds(path := os.path.join(folder, name)):
                        yield display_name(os.path.relpath(path, self.path)) + "/" * name.endswith("/")

        return list(islice(walk(), _MOST_FILES))

    def resolve(self, given: str) -> str:
        """As the command line would have it, from the working directory."""
        if is_url(given) or "\0" in given:
            raise UsageError("the page takes only paths; a URL goes in a job of streamer.toml")
        self.require(path := os.path.join(self.path, given))
        self.require(relative := os.path.relpath(path))
        return ("./" if relative.startswith("-") else "") + relative + "/" * given.endswith("/")

    def require_inputs(self, job: Job) -> None:
        """Checks what they lead to in turn. For a followed job, that is all that they could ever lead to."""
        for given in job.input:
            if job.follow and not os.path.exists(given):
                raise UsageError(
                    f"the page follows only a file or a folder that exists, and not {display_name(given)}"
                )
            for path in glob.iglob(given, recursive=True) if is_glob(given) else [given]:
                self.require(path if os.path.isdir(path) else os.path.dirname(path) or ".")
                self._require_links(path, of_files=job.follow, of_hidden=False)
        for found in () if job.follow else find_inputs(job, OwnFiles([])):
            assert isinstance(found, Local)
            self.require(found.path)

    def require_output(self, job: Job) -> None:
        if os.path.realpath(job.output) == self.path:
            raise UsageError("choose an output below the root, not the root itself")
        self.require(rejects_path(destination_of(job)))
        self._require_links(job.output)

    def require_schemas(self, job: Job) -> None:
        """A package names other files."""
        if isinstance(job, CsvJob) and job.schema:
            for resource in load_resources(job, self._require_file):
                for named in resource.named_files:
                    self.require(os.path.join(os.path.dirname(job.schema), named))

    def require(self, path: str) -> None:
        if not self.holds(path):
            raise UsageError(
                f"{display_name(os.path.relpath(path, self.path))} is outside the dashboard's --root"
            )

    def holds(self, path: str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def _require_links(self, top: str, of_files: bool = True, of_hidden: bool = True) -> None:
        """A hidden folder is never read, but a table of its name would be written there."""
        seen = set()
        for folder, folders, names in os.walk(top, followlinks=True):
            folders[:] = [own for own in folders if of_hidden or not own.startswith(".")]
            for path in (os.path.join(folder, name) for name in (*folders, *names * of_files)):
                if os.path.islink(path):
                    self.require(path)
            seen.add(os.path.realpath(folder))
            folders[:] = [own for own in folders if os.path.realpath(os.path.join(folder, own)) not in seen]

    def _require_file(self, path: str) -> None:
        self.require(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"the schema {display_name(path)} is no file")
