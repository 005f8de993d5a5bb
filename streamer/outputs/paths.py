"""Tells whether an output's path is a file, a folder or a stream, and reads what is there."""

import os
import zlib
from codecs import BOM_UTF8

from streamer.names import is_url
from streamer.stores.local import store_of
from streamer.stores.store import is_remote

# Patterns for the names of a daemon's files (000000001) and a cluster's (part-00000), without their suffix.
SEGMENT_NAME = r"\d{9,}"
PART_NAME = r"part-\d{5,}"
_START_BYTES = 8192


def is_folder(output: str) -> bool:
    """Says whether an output names a folder, which need not exist if the name ends in a slash."""
    if is_remote(output):
        is_whole_bucket = output.count("/") == 2  # as in s3://bucket
        return output.endswith("/") or is_whole_bucket
    if is_url(output) or output == "-":
        return False
    return output.endswith("/") or os.path.isdir(output)


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


def descriptor_of(path: str) -> int | None:
    """Returns the open descriptor that a path such as `-` or /dev/stdout stands for, or None for any other."""
    if path == "-":
        return 1
    for _ in range(40):  # Linux follows at most so many symbolic links (MAXSYMLINKS).
        folder, name = os.path.split(os.path.abspath(path))
        if name.isdigit() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_stream(path: str) -> bool:
    """Says whether the path is a descriptor, a pipe or a device, which is written through and not replaced."""
    if descriptor_of(path) is not None:
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def is_terminal(path: str) -> bool:
    fd = descriptor_of(path)
    return fd is not None and os.isatty(fd)


def first_bytes(path: str) -> bytes | None:
    """Returns the start of a file in any store, decompressed and without any byte order mark.

    It is empty if there is no such file. None means that its name ends in .gz, but it is not valid gzip.
    """
    file = store_of(path).open(path)
    start = file.read(0, _START_BYTES) if file else b""
    if is_gzipped(path):
        try:
            start = zlib.decompressobj(wbits=31).decompress(start, _START_BYTES)  # 31 selects gzip's header.
        except zlib.error:
            return None
    return start.removeprefix(BOM_UTF8)
