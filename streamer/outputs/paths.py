"""What a path for output stands for, and locking and reading what is there."""

import fcntl
import os
import zlib
from io import BufferedIOBase
from typing import IO, Any

from streamer.errors import explained
from streamer.names import display_name, is_url

# Patterns for the names of a daemon's and a cluster's files, without their suffix.
SEGMENT_NAME, PART_NAME = r"\d{9,}", r"part-\d{5,}"


def is_folder(output: str) -> bool:
    return not is_url(output) and (output.endswith("/") or (output != "-" and os.path.isdir(output)))


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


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


def try_lock(file: IO[Any] | int, is_shared: bool = False) -> bool:
    """Takes a lock that lasts until the file is closed, unless another holds it."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_written(path: str) -> BufferedIOBase:
    """Opens an output for reading, through gzip if its name says so."""
    import gzip

    return gzip.open(path) if is_gzipped(path) else open(path, "rb")


def first_bytes(path: str) -> bytes | None:
    """How a file starts, or None if it is not the gzip that its name promises."""
    import gzip

    with explained(f"check {display_name(path)}"), open_written(path) as file:
        try:
            return file.read(8192).removeprefix(b"\xef\xbb\xbf")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return None
