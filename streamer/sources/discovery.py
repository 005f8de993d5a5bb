"""Expands the inputs that the user typed, such as folders and globs, into the files and URLs to read."""

import glob
import logging
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import accumulate, starmap
from pathlib import PurePath
from typing import NamedTuple, Protocol

from streamer.errors import StreamerError, UsageError, explained
from streamer.job import Job
from streamer.names import (
    before_wildcard,
    display_name,
    fits_glob,
    has_wildcards,
    is_rejects_name,
    is_url,
    list_briefly,
    without_codec_suffix,
)
from streamer.sources.archives.format import archive_by_name
from streamer.sources.blobs import Blob
from streamer.sources.schemes import UrlInput, scheme_for
from streamer.sources.workbooks.naming import is_named_as_workbook

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@lru_cache(maxsize=1000)
def _warn_once(message: str) -> None:
    log.warning(message)


class WrittenFiles(Protocol):
    """Knows the files that the job writes, and so must not read."""

    def refuse_as_input(self, path: str, status: os.stat_result) -> None:
        """Raises UsageError if a file that was named as an input is one of them."""

    def holds(self, path: str, real: str, status: os.stat_result) -> bool:
        """Tells whether a file that a search found is one of them. `real` is its path with links resolved."""

    def holds_url(self, url: str) -> bool:
        """Tells the same of a remote file."""


class Local(NamedTuple):
    """Names a local input: a file, a pipe, a device, or - for stdin."""

    path: str
    status: os.stat_result

    @property
    def is_pipe(self) -> bool:
        """Tells whether it can be read only once, since it is stdin or no regular file."""
        return self.path == "-" or not stat.S_ISREG(self.status.st_mode)


Input = Local | UrlInput | Blob

# `sed -i` writes a file named sed and six random characters, such as sedAb3xYz, and then renames it. Six lower-case
# letters are more likely a word, as in "sedentary".
_is_sed_temporary = re.compile(r"sed(?![a-z]{6})[A-Za-z0-9]{6}").fullmatch


def _is_never_read(name: str) -> bool:
    """Tells whether a search passes over this name, as that of a hidden, unfinished, lock or rejects file."""
    if name.startswith((".", "~$")) or name.endswith((".tmp", ".part")) or is_rejects_name(name):
        return True
    return bool(_is_sed_temporary(name))


def is_table(name: str) -> bool:
    """Tells whether a name is that of a CSV, TSV or text file, compressed or not."""
    return without_codec_suffix(name).lower().endswith(_TABLE_SUFFIXES)


def stem(name: str) -> str:
    """Returns a file's name without its folder, any codec's suffix and its extension."""
    return os.path.splitext(without_codec_suffix(name.rpartition("/")[2]))[0]


def find_inputs(job: Job, own_files: WrittenFiles) -> list[Input]:
    """Returns the job's inputs, in reading order. Each file's size is fixed here."""
    if job.input.count("-") > 1:
        raise UsageError("standard input (-) can be read only once")
    inputs: list[Input] = []
    for given in job.input:
        if is_url(given):
            inputs += _expand_url(job, given, own_files)
        else:
            inputs += starmap(Local, _expand(job, given, own_files))
    return inputs


def search_now(job: Job, own_files: WrittenFiles) -> list[str]:
    """Returns the files that a followed job's inputs name at this moment. What cannot be read is passed over."""
    search = _Search(job, own_files, skips_unreadable=True)
    paths = []
    for given in job.input:
        with suppress(OSError):
            if is_glob(given):
                paths += [path for path, _ in search.match(given)]
            elif os.path.isdir(given):
                paths += [path for path, _ in search.walk(given, relative="", status=os.stat(given))]
            elif os.path.isfile(given):
                paths.append(given)
    return paths


def would_be_input(job: Job, own_files: WrittenFiles, path: str) -> bool:
    """Tells whether a search of the job's inputs would find a file at this path, which need not exist."""
    return any(_Search(job, own_files).covers(given, os.path.abspath(path)) for given in job.input)


def is_glob(given: str) -> bool:
    """Tells whether an input is a pattern: it has wildcards, and no file has that very name."""
    return given != "-" and not os.path.lexists(given) and has_wildcards(given)


def _expand(job: Job, given: str, own_files: WrittenFiles) -> list[tuple[str, os.stat_result]]:
    """Returns the path and status of each file that one local input stands for. Raises if there is none."""
    search = _Search(job, own_files)
    if is_glob(given):
        files = list(search.match(given))
    else:
        remedy = "see streamer --help" if given.isalpha() else ""  # It may be a misspelled command.
        with explained(f"read {display_name(given)}", remedy):
            status = os.fstat(0) if given == "-" else os.stat(given)
        if not stat.S_ISDIR(status.st_mode) or given == "-":
            own_files.refuse_as_input(given, status)
            return [(given, status)]
        files = list(search.walk(given, relative="", status=status))
    _report(job, given, search, has_files=bool(files))
    return files


def _expand_url(job: Job, given: str, own_files: WrittenFiles) -> list[UrlInput]:
    """Returns the files that one URL stands for, chosen by the same rules as on disk. Raises if there is none."""
    found = scheme_for(given).search(job, given)
    if [file.url for file in found] == [given]:  # A file that is named outright is read whatever its name.
        return found
    search = _Search(job, own_files)
    files = list(search.choose(given, found))
    _report(job, given, search, has_files=bool(files))
    return files


def _report(job: Job, given: str, search: "_Search", has_files: bool) -> None:
    """Logs what the search of an input has skipped, and raises if it has found nothing."""
    if search.not_tables:
        names = list_briefly(list(map(display_name, search.not_tables)))
        log.info("%s: skipped %s; --include chooses other files", display_name(given), names)
    if not has_files:
        is_filtered = job.include or job.exclude or not job.reads_logs
        hint = "; check --include and --exclude" if is_filtered else ""
        raise StreamerError(f"found no files to read in {display_name(given)}{hint}")


class _Search:
    """Finds each file under one directory or glob once, however many links lead to it.

    Its methods yield paths with their status. `relative` is a path from where the search began, which is what
    --include and --exclude are matched against. With `skips_unreadable`, which a followed job uses, a file or
    folder that cannot be read gives one warning and no error.
    """

    def __init__(self, job: Job, own_files: WrittenFiles, skips_unreadable: bool = False) -> None:
        self._skips_unreadable = skips_unreadable
        self._job = job
        self._own_files = own_files
        self._takes_any_suffix = False
        self._real_folder = lru_cache(os.path.realpath)
        self.not_tables: list[str] = []  # the files that were skipped for not being named as CSV, TSV or text
        self._seen: set[tuple[int, int]] = set()  # devices and inodes

    def match(self, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the wanted files that a glob names, and those under the folders that it names."""
        self._takes_any_suffix = _chooses_suffix(pattern)
        base = _base_of(pattern)
        for path in sorted(glob.glob(pattern, recursive=True)):
            relative = os.path.relpath(path, base)
            folders = PurePath(relative).parents[:-1]  # without the base itself
            if not any(_matches(str(folder), self._job.exclude) for folder in folders):
                yield from self.visit(path, "" if relative == "." else relative)

    def choose(self, given: str, found: Sequence[UrlInput]) -> Iterator[UrlInput]:
        """Yields the wanted files among those that a URL, which is a prefix or a glob, has been found to name."""
        self._takes_any_suffix = has_wildcards(given) and _chooses_suffix(given)
        base = os.path.join(_base_of(given) if has_wildcards(given) else given, "")
        for file in found:
            relative = file.url.removeprefix(base)
            paths_down = list(accumulate(relative.split("/"), os.path.join))  # a, a/b, a/b/c.csv
            if any(self._is_passed_over(path) for path in paths_down):
                continue
            if not self._is_wanted(relative):
                self._note_unwanted(relative)
            elif not self._own_files.holds_url(file.url):
                yield file

    def covers(self, given: str, path: str) -> bool:
        """Tells whether a search of the input `given` would find a file at this absolute path."""
        if is_glob(given):
            self._takes_any_suffix = _chooses_suffix(given)
            is_named = _glob_names(given, path)
            relative = os.path.relpath(path, _base_of(given))
        elif path == os.path.abspath(given):
            return True
        else:
            relative = os.path.relpath(path, given)
            is_named = not relative.startswith("../")
        parts = PurePath(relative).parts
        if _is_never_read(parts[-1]):
            return False
        if any(_matches(name, self._job.exclude) for name in (relative, *parts)):
            return False
        return is_named and self._is_wanted(relative)

    def walk(
        self, folder: str, relative: str, status: os.stat_result
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the wanted files under a folder, in order of name."""
        self._seen.add((status.st_dev, status.st_ino))
        with explained(f"read {display_name(folder)}"):
            names = sorted(os.listdir(folder))
        for name in names:
            yield from self.visit(os.path.join(folder, name), os.path.join(relative, name))

    def visit(self, path: str, relative: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the file at a path if it is wanted, or the wanted files under it if it is a folder."""
        try:
            yield from self._visit(path, relative)
        except StreamerError as error:
            if not self._skips_unreadable or isinstance(error, UsageError):
                raise
            if not isinstance(error.__cause__, FileNotFoundError):
                _warn_once(str(error))

    def _visit(self, path: str, relative: str) -> Iterator[tuple[str, os.stat_result]]:
        if self._is_passed_over(relative):
            return
        is_link = os.path.islink(path)
        if is_link and not os.path.exists(path):
            warn = _warn_once if self._skips_unreadable else log.warning
            warn(f"skipped {display_name(path)}, a link that leads nowhere")
            return
        with explained(f"read {display_name(path)}"):
            status = os.stat(path)
        if (status.st_dev, status.st_ino) in self._seen:
            return
        if stat.S_ISDIR(status.st_mode):
            yield from self.walk(path, relative, status)
        elif stat.S_ISREG(status.st_mode):
            if not self._is_wanted(relative):
                self._note_unwanted(relative)
            elif not self._own_files.holds(path, self._real_path(path, is_link), status):
                self._seen.add((status.st_dev, status.st_ino))
                yield path, status

    def _is_passed_over(self, relative: str) -> bool:
        return _is_never_read(os.path.basename(relative)) or _matches(relative, self._job.exclude)

    def _note_unwanted(self, relative: str) -> None:
        """Lists a file for the message about skipped ones, unless --include left it out or it is JSON Lines."""
        if not self._job.include and not relative.endswith(".jsonl"):
            self.not_tables.append(relative)

    def _real_path(self, path: str, is_link: bool) -> str:
        """Resolves the links in a path, and remembers those of its folder for the other files there."""
        folder, name = os.path.split(path)
        return os.path.realpath(path) if is_link else os.path.join(self._real_folder(folder), name)

    def _is_wanted(self, relative: str) -> bool:
        if self._job.include:
            return _matches(relative, self._job.include)
        return (
            is_table(relative)
            or is_named_as_workbook(relative)
            or archive_by_name(relative) is not None
            or self._takes_any_suffix
            or self._job.reads_logs
        )


def _chooses_suffix(pattern: str) -> bool:
    """Tells whether a glob fixes how names end, as *.dat does. Its files are then read whatever their suffix."""
    return not pattern.endswith(("*", "/"))


def _glob_names(pattern: str, path: str) -> bool:
    """Tells whether a glob names an absolute path or a folder above it, without a look at the disk."""
    absolute = os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))
    return fits_glob(path.split("/"), absolute.split("/"))


def _base_of(pattern: str) -> str:
    """Returns the folder that a glob starts from: the last before its first wildcard."""
    return os.path.dirname(before_wildcard(pattern)) or "."


def _matches(path: str, patterns: Sequence[str]) -> bool:
    """Tells whether any pattern fits the whole path or its last parts. `**/` may stand for no folder."""
    if not patterns:
        return False
    parts = path.split("/")
    tails = ["/".join(parts[first:]) for first in range(len(parts))]
    spellings = {
        os.path.normpath(spelling)
        for pattern in patterns
        for spelling in (pattern, pattern.replace("**/", ""))
    }
    return any(fnmatchcase(tail, pattern) for pattern in spellings for tail in tails)
