"""Confines the paths that come from the dashboard's page to the folder of --root, against path traversal."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from streamer.errors import UsageError, explained
from streamer.job import CsvJob, Job
from streamer.names import display_name, is_url
from streamer.outputs.own_files import OwnFiles
from streamer.outputs.rejects import rejects_path
from streamer.outputs.resolving import destination_of
from streamer.runners.resources import load_resources
from streamer.sources.discovery import Local, find_inputs, is_glob

_MOST_FILES = 2000


class Root:
    """The folder of --root. Each `require` method raises UsageError if a path leads outside it."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.realpath(folder)
        if not os.path.isdir(self.path):
            raise UsageError(f"--root {display_name(folder)} is not a folder")

    def files(self) -> list[str]:
        """Lists the first files and folders under the root that are not hidden. A folder ends in a slash."""
        return list(islice(self._walk(), _MOST_FILES))

    def _walk(self) -> Iterator[str]:
        for folder, subfolders, file_names in os.walk(self.path):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in [*sorted(file_names), *(f"{subfolder}/" for subfolder in subfolders)]:
                path = os.path.join(folder, name)
                if not name.startswith(".") and self.holds(path):
                    shown = display_name(os.path.relpath(path, self.path))
                    yield f"{shown}/" if name.endswith("/") else shown

    def entries(self, folder: str) -> list[tuple[str, int | None]]:
        """Lists the names in one folder that are not hidden, each with its size, or with None if it is a folder."""
        with explained(f"list {display_name(folder)}"), os.scandir(self.resolve(folder)) as found:
            entries = [
                (display_name(entry.name), None if entry.is_dir() else entry.stat().st_size)
                for entry in found
                if not entry.name.startswith(".") and self.holds(entry.path) and os.path.exists(entry.path)
            ]
        return sorted(entries, key=lambda entry: (entry[1] is not None, entry[0].lower()))[:_MOST_FILES]

    def shown(self, path: str) -> str:
        """Spells a path for the page, from the root if it is under that."""
        absolute = os.path.abspath(path)
        if not Path(absolute).is_relative_to(self.path):
            return display_name(path)
        return display_name(os.path.relpath(absolute, self.path)) + ("/" if path.endswith("/") else "")

    def _as_meant(self, pasted: str) -> str:
        """Undoes what copying a path adds: spaces and quotes around it, escaped spaces, and ~ for the home folder."""
        if os.path.lexists(os.path.join(self.path, pasted)):
            return pasted
        path = pasted.strip()
        is_quoted = len(path) > 1 and path[0] == path[-1] and path[0] in "'\""
        path = path[1:-1] if is_quoted else path.replace("\\ ", " ")
        return os.path.expanduser(path) if path.startswith("~/") else path

    def resolve(self, given: str) -> str:
        """Converts a path relative to the root to one relative to the working directory, as a command line needs."""
        given = self._as_meant(given)
        if is_url(given) or "\0" in given:
            raise UsageError("the page takes only paths; a URL goes in a job of streamer.toml")
        path = os.path.join(self.path, given)
        self.require(path)
        relative = os.path.relpath(path)
        # `relpath` drops each .. by its spelling, so past a link it may lead elsewhere.
        self.require(relative)
        if relative.startswith("-"):  # It would pass for an option, or for standard input.
            relative = f"./{relative}"
        return f"{relative}/" if given.endswith("/") else relative

    def require_inputs(self, job: Job) -> None:
        """Checks the job's inputs, and the files that they lead to.

        A job with --follow also reads files that appear later. So its inputs must be existing files or folders, and all
        the symbolic links under them are checked.
        """
        for given in job.input:
            if job.follow and not os.path.exists(given):
                raise UsageError(
                    f"the page follows only a file or a folder that exists, and not {display_name(given)}"
                )
            paths = glob.iglob(given, recursive=True) if is_glob(given) else [given]
            for path in paths:
                folder = path if os.path.isdir(path) else os.path.dirname(path)
                self.require(folder or ".")
                self._require_links(path, checks_files=job.follow, checks_hidden=False)
        if not job.follow:
            # `OwnFiles` are those that a job writes, and so skips as inputs. With none, every file is checked.
            for input_file in find_inputs(job, OwnFiles(files=[])):
                assert isinstance(input_file, Local)
                self.require(input_file.path)

    def require_output(self, job: Job) -> None:
        if os.path.realpath(job.output) == self.path:
            raise UsageError("choose an output below the root, not the root itself")
        self.require(rejects_path(destination_of(job)))
        self._require_links(job.output)

    def require_schemas(self, job: CsvJob) -> None:
        """Checks the job's schema and, if that is a data package, the other files that it names."""
        if not job.schema:
            return
        for resource in load_resources(job, self._require_file):
            for named_file in resource.named_files:
                self.require(os.path.join(os.path.dirname(job.schema), named_file))

    def require(self, path: str) -> None:
        if not self.holds(path):
            raise UsageError(
                f"{display_name(os.path.relpath(path, self.path))} is outside the dashboard's --root"
            )

    def holds(self, path: str) -> bool:
        """Tells whether a path is under the root once its symbolic links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def _require_links(self, top: str, checks_files: bool = True, checks_hidden: bool = True) -> None:
        """Checks the symbolic links under a folder: those to folders, and with `checks_files` those to files.

        `checks_hidden` includes hidden folders. An input needs no such check, since they are never read. An output
        does, since a table whose name starts with a dot would be written to one.
        """
        visited = set()
        for folder, subfolders, file_names in os.walk(top, followlinks=True):
            if not checks_hidden:
                subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            names = subfolders + file_names if checks_files else subfolders
            for name in names:
                path = os.path.join(folder, name)
                if os.path.islink(path):
                    self.require(path)
            visited.add(os.path.realpath(folder))  # Links may form a cycle.
            subfolders[:] = [
                name for name in subfolders if os.path.realpath(os.path.join(folder, name)) not in visited
            ]

    def _require_file(self, path: str) -> None:
        self.require(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"the schema {display_name(path)} is no file")
