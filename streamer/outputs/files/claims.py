"""Keeps two daemons from writing segments in one folder, with one descriptor for any number of folders.

Each job lists its folders in a hidden file of its own, which it keeps locked. A list that nobody has locked was left
by a crash.
"""

import fcntl
import os
import secrets
from contextlib import ExitStack, suppress

from streamer.stores.local import try_lock

_PREFIX = ".claims."


class FolderClaims:
    """Holds one job's claims on the folders under `root`, until `cleanup` ends. Its methods may raise OSError."""

    def __init__(self, root: str, cleanup: ExitStack) -> None:
        self._root = root
        self._name = _PREFIX + secrets.token_hex(8)
        self._claimed: set[str] = set()
        path = os.path.join(root, self._name)
        self._list = cleanup.enter_context(open(path, "xb"))  # noqa: SIM115
        cleanup.callback(_remove, path)
        fcntl.flock(self._list, fcntl.LOCK_EX)  # It waits only while another job is reading the empty list.

    def claim(self, folder: str) -> bool:
        """Claims a folder, and returns False if another job has it.

        The claim is written before the others are read, so of two jobs that race, at least one sees the other.
        """
        if folder in self._claimed:
            return True
        entry = os.fsencode(folder)
        self._list.write(entry + b"\0")
        self._list.flush()
        for name in os.listdir(self._root):
            is_rival = name.startswith(_PREFIX) and name != self._name
            if is_rival and entry in _live_claims(os.path.join(self._root, name)):
                return False
        self._claimed.add(folder)
        return True


def _live_claims(path: str) -> list[bytes]:
    """Returns the folders in a running job's list. The list of a job that has ended is removed."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        *folders, _ = file.read().split(b"\0")
        if not try_lock(file, is_shared=True):
            return folders
        if folders:  # An empty list may be one that its job has yet to lock.
            _remove(path)
    return []


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
