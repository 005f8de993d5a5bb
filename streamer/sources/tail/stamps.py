"""What the file system says of a file's identity."""

import ctypes
import fcntl
import os
import struct
import sys
from collections import deque
from collections.abc import Iterable, Set
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

Inode = tuple[int, int]  # a device, and a number on it

_FS_IOC_GETVERSION = 0x80087601
_AT_EMPTY_PATH, _STATX_BTIME, _BTIME_OFFSET = 0x1000, 0x800, 80
_MOST_SEARCHED, _LEVELS_UP = 20_000, 2


class Stamp(NamedTuple):
    """What changes when a file does."""

    device: int
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, file: str | bytes | int) -> "Stamp | None":
        try:
            status = os.stat(file)
        except OSError:
            return None
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def inode_of(path: str | bytes) -> Inode | None:
    return stamp[:2] if (stamp := Stamp.of(path or ".")) else None


def birth_of(fd: int) -> int:
    """A number that tells a file from a later one with the same inode, or 0 where there is none."""
    if sys.platform != "linux":
        return int(getattr(os.fstat(fd), "st_birthtime", 0) * 1e9)
    with suppress(OSError):
        if generation := int.from_bytes(fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8)), sys.byteorder):
            return generation
    status = ctypes.create_string_buffer(256)
    if not (statx := _statx()) or statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, status):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if struct.unpack_from("I", status)[0] & _STATX_BTIME else 0


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)


def path_of(fd: int) -> str | None:
    """Where an open file is now, if the system tells."""
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return None


def find_moved(inodes: Set[Inode], folders: Iterable[str]) -> dict[Inode, str]:
    """Looks for files in the folders that they were in, and then around those, nearest first, up to a limit."""
    found: dict[Inode, str] = {}
    devices, numbers = {device for device, _ in inodes}, {number for _, number in inodes}
    own = list(dict.fromkeys(folders))
    todo, above, seen, entries = deque(own), own, set(), 0
    levels = iter(range(_LEVELS_UP))
    while len(found) < len(inodes) and (entries < _MOST_SEARCHED or (todo and todo[0] in own)):
        if not todo:
            if next(levels, None) is None:
                break
            todo += (above := [os.path.dirname(folder) for folder in above])
        folder = todo.popleft()
        if not (inode := inode_of(folder)) or inode in seen or inode[0] not in devices:
            continue
        seen.add(inode)
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                entries += 1
                if entry.is_dir(follow_symlinks=False):
                    todo.append(entry.path)
                elif entry.inode() in numbers and (candidate := inode_of(entry.path)) and candidate in inodes:
                    found[candidate] = entry.path
    return found
