"""What is known of each run, and keeping that from one start of the dashboard to the next."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from streamer.runners.daemon.state import state_home

log = logging.getLogger(__name__)


class RunRecord(msgspec.Struct):
    """What is saved of a run. An output that was only opened has one too.

    It holds no secret, and none of the run's rows or traces.
    """

    id: int
    name: str
    output: str  # without any password, so that it may be shown
    path: str | None  # the output's absolute path, or None for a URL or a stream
    state: Literal["running", "done", "failed", "cancelled", "opened"]
    job: str = ""  # its name in streamer.toml; empty for a job from the form
    command: str = ""  # the command line that would run it, without secrets
    output_kind: str = ""  # the kind of destination, in words for messages
    is_traces: bool = False  # whether the job writes traces, and not rows
    follows: bool = False  # whether it has --follow
    is_dry: bool = False  # whether it has --dry-run
    prefix: str | None = None  # its --table-prefix, or None if that is not known
    tables: list[str] | None = None  # those that the page may read; None means all
    encoding: str = "utf-8"
    # What the form had for a followed job, less any headers, so that the page can start it again.
    form: dict[str, str | bool | list[str]] | None = None
    rejects_path: str | None = None
    # The rejects file's inode, size and modification time, which tell it from a later file of the same name.
    rejects_stamp: tuple[int, int, int] | None = None
    message: str = ""  # why it failed, or what its cancellation has left
    notes: list[str] = []  # the info and warning messages about its input
    seconds: float = 0
    read: int = 0  # log entries or CSV rows, as for `written`, `rejected` and `rates`
    written: int = 0
    traces: int = 0
    rejected: dict[str, int] = {}  # counts by reason
    rates: list[int] = []  # how many were read in a second, at each of the latest measurements


class RunHistory:
    """Saves the runs that were made under one --root folder.

    Each run has its own file, so that several dashboards can share a root. A failure to save is only a warning.
    """

    def __init__(self, root: str) -> None:
        digest = hashlib.sha256(os.fsencode(root)).hexdigest()
        self._folder = Path(state_home(), f"dashboard-{digest[:12]}")
        self._last_id = 0
        self._has_warned = False

    def load(self) -> list[RunRecord]:
        """Returns the saved runs that can be read, the oldest first."""
        records = []
        for path in self._folder.glob("*.json"):
            with suppress(OSError, ValueError):
                self._last_id = max(self._last_id, int(path.stem))
                records.append(msgspec.json.decode(path.read_bytes(), type=RunRecord))
        return sorted(records, key=lambda record: record.id)

    def new_id(self) -> int:
        """Returns an unused id. It creates the id's file exclusively, so that no other dashboard can take the same."""
        while True:
            self._last_id += 1
            with suppress(OSError):
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                self._path(self._last_id).touch(0o600, exist_ok=False)
            except FileExistsError:
                continue
            except OSError:
                pass  # Nothing can be saved, which `save` will warn of. The id still serves this process.
            return self._last_id

    def save(self, record: RunRecord) -> None:
        try:
            temporary = self._path(record.id).with_suffix(".tmp")
            temporary.write_bytes(msgspec.json.encode(record))
            temporary.replace(self._path(record.id))
        except (OSError, UnicodeError) as error:
            if not self._has_warned:
                log.warning("cannot keep the list of runs for the next start: %s", error)
            self._has_warned = True

    def forget(self, id: int) -> None:
        with suppress(OSError):
            self._path(id).unlink()

    def _path(self, id: int) -> Path:
        return self._folder / f"{id}.json"
