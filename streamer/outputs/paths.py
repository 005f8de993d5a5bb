"""Where a job writes, and the checks that keep it from destroying anything."""

import fcntl
import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from io import BufferedIOBase
from typing import IO, Any, Literal

from streamer.errors import UsageError, explained
from streamer.job import Job
from streamer.names import display_name, is_url

_SQLITE = (".db", ".sqlite", ".sqlite3")
_OTHER_FORMATS = (
    *_SQLITE,  # when gzipped
    *(".csv", ".tsv", ".parquet", ".avro", ".orc", ".arrow", ".feather", ".xls", ".xlsx", ".ods"),
    *(".xml", ".html", ".yaml", ".yml", ".sql", ".duckdb"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
)


def is_folder(output: str) -> bool:
    return not is_url(output) and (output.endswith("/") or (output != "-" and os.path.isdir(output)))


def database_kind(output: str) -> Literal["mysql", "sqlite"] | None:
    if is_url(output):
        return "mysql" if output.lower().startswith("mysql://") else None
    return "sqlite" if output.lower().endswith(_SQLITE) and not is_folder(output) else None


def is_endpoint(output: str) -> bool:
    return output.lower().startswith(("http://", "https://"))


def output_file(job: Job, name_in_folder: str) -> str:
    """The path of the job's JSON Lines, or `-`."""
    if is_url(job.output):
        raise UsageError(
            f"cannot write to {display_name(job.output)}: the URLs for output are mysql:// and, for traces, http(s)://"
        )
    if not job.output:
        raise UsageError("--output is empty; name a file, a folder or -")
    if job.if_exists in ("append", "update"):
        raise UsageError(f"--if-exists {job.if_exists} needs a database; a JSON file is replaced whole")
    if is_folder(job.output):
        return os.path.join(job.output, name_in_folder)
    if job.output.lower().removesuffix(".gz").endswith(_OTHER_FORMATS):
        raise UsageError(
            f"{display_name(job.output)} names a format that streamer does not write; use .jsonl"
        )
    return job.output


def descriptor_of(path: str) -> int | None:
    """The open descriptor that a path such as `-` or /dev/stdout stands for."""
    if path == "-":
        return 1
    for _ in range(40):  # the kernel's own limit on links
        folder, name = os.path.split(os.path.abspath(path))
        if name.isdigit() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_stream(path: str) -> bool:
    """Whether the path is written through, where a regular file would be replaced."""
    return descriptor_of(path) is not None or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


def default_rejects(job: Job) -> str | None:
    """The rejects file that belongs to the output, and is replaced only together with it."""
    if (
        job.rejects
        or job.dry_run
        or is_url(job.output)
        or database_kind(job.output)
        or is_folder(job.output)
        or is_stream(job.output)
    ):
        return None
    return f"{job.output}.rejects.jsonl"


def stamped_rejects(job: Job) -> str:
    """A new name for a rejects file, beside the output or in the working directory."""
    if is_folder(job.output):
        base = os.path.normpath(job.output)
        base = os.path.join(base, "streamer") if os.path.basename(base) in ("", ".", "..") else base
    else:
        base = "streamer" if is_url(job.output) or is_stream(job.output) else job.output
    if job.dry_run and not os.path.isdir(os.path.dirname(base) or "."):
        base = os.path.basename(base)
    return f"{base}.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.rejects.jsonl"


def try_lock(file: IO[Any] | int, is_shared: bool = False) -> bool:
    """Takes a lock that lasts until the file is closed, unless another holds it."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_written(path: str) -> BufferedIOBase:
    """Opens an output for reading, through gzip if its name says so."""
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb")


def first_bytes(path: str) -> bytes | None:
    """How a file starts, or None if it is not the gzip that its name promises."""
    with explained(f"check {display_name(path)}"), open_written(path) as file:
        try:
            return file.read(8192).removeprefix(b"\xef\xbb\xbf")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return None


def _may_be_ours(path: str) -> bool:
    """Whether a file is empty, starts like JSON Lines, or is the database that its name promises."""
    start = first_bytes(path)
    if database_kind(path):
        return not start or start.startswith(b"SQLite format 3\0")
    return start is not None and start[:2] in (b"", b'{"', b"{}")


class OwnFiles:
    """The regular files that a job will write, by the option that names each, and its output and state folders."""

    def __init__(
        self, paths: Iterable[tuple[str, str | None]], folder: str | None = None, state: str | None = None
    ) -> None:
        self._existing: dict[tuple[int, int], tuple[str, str]] = {}
        self._folder = folder and os.path.realpath(folder)
        self._state = state and os.path.realpath(state)
        options: dict[str, str] = {}
        self._options = options
        for option, path in paths:
            if path is None:
                continue
            if not path or is_folder(path):
                raise UsageError(f"{option} needs the name of a file, not '{display_name(path)}'")
            fd = descriptor_of(path)
            target = os.path.realpath(path) if fd is None else str(fd)
            if (fd == 1 or not is_stream(path)) and (other := options.setdefault(target, option)) != option:
                raise UsageError(
                    f"{other} and {option} are both {display_name(path)}; give each its own file"
                )
            try:
                status = os.stat(path if fd is None else fd)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                self._existing[status.st_dev, status.st_ino] = option, path

    @property
    def replaced(self) -> list[str]:
        """The real paths of the files that two jobs cannot share."""
        return [
            path
            for path, option in self._options.items()
            if os.path.isabs(path) and option != "--log-file" and not database_kind(path)
        ]

    def refuse_as_input(self, path: str, status: os.stat_result) -> None:
        if own := self._existing.get((status.st_dev, status.st_ino)):
            name = "standard input" if path == "-" else display_name(path)
            raise UsageError(f"{name} is an input and also the {own[0]}; write to another file")

    def holds(self, path: str, status: os.stat_result) -> bool:
        """Whether a file that a search found is one of ours. It is an error if it cannot have been."""
        is_own = (status.st_dev, status.st_ino) in self._existing
        if is_own and not _may_be_ours(path):
            self.refuse_as_input(path, status)
        real = os.path.realpath(path)
        if (
            is_own
            or re.sub("-(journal|wal|shm)$", "", real) in self._options
            or os.path.dirname(real) == self._state
        ):
            return True
        below = os.path.relpath(real, self._folder) if self._folder else ".."
        return bool(re.fullmatch(r"(?!\.\.)([^/]+|[^/]+/(\d{9,}|part-\d{5,}))\.jsonl", below))

    def refuse_followed(self) -> None:
        """Stops the job if it would replace a file that a daemon is writing."""
        for option, path in self._existing.values():
            if option != "--log-file" and not is_stream(path) and not database_kind(path):
                with explained(f"check {display_name(path)}"), open(path, "rb") as file:
                    if not try_lock(file, is_shared=True):
                        raise UsageError(f"a daemon is writing {display_name(path)}; write to another file")

    def refuse_foreign(self) -> None:
        """Stops the job if it would overwrite a file that no earlier run can have written."""
        for option, path in self._existing.values():
            if is_stream(path) or (option == "--output" and database_kind(path)):
                continue
            if database_kind(path) or not _may_be_ours(path):
                name = display_name(path)
                raise UsageError(
                    f"{option} {name} exists and is not JSON Lines; use --force to write to it anyway"
                )
