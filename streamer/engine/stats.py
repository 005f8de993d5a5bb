"""A job's counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import msgspec

if TYPE_CHECKING:
    from streamer.engine.accounting import Locate
    from streamer.engine.records import Reject
    from streamer.tables.encoders import RowEncoder


class Stats(msgspec.Struct, kw_only=True, omit_defaults=True):
    """When a job has finished, `read == written + sum(rejected.values())`."""

    read: int
    written: int
    rejected: dict[str, int]
    seconds: float
    workers: int  # the processes that were started
    kernel: str | None = None
    traces: int | None = None
    open_traces: int | None = None  # that a daemon has saved for its next start
    mean_spans: float | None = None
    mean_depth: float | None = None
    tables: dict[str, int] | None = None  # the rows written to each
    groups: int | None = None
    padded: int | None = None
    ignored_columns: dict[str, list[str]] | None = None  # by input
    fetched_bytes: int | None = None
    remote_bytes: int | None = None  # the full size of what they were fetched from
    requests: int | None = None
    rejects_file: str | None = None


class Counts(Protocol):
    read: int
    written: int
    rejected: Counter[str]


@dataclass
class _NoCounts:
    read: int = 0
    written: int = 0
    rejected: Counter[str] = field(default_factory=Counter)


class Progress:
    """How far a running job is. The job changes it, and a display may read it at any time.

    A subclass can look at records as they pass. Its methods run on the event loop, so they must be quick.
    """

    def __init__(self) -> None:
        self.counts: Counts = _NoCounts()
        self.buffered = 0  # ids in the FIFO
        self.rejects_path: str | None = None  # once it is published
        self.begin("starting", None)

    def saw_rows(self, table: str, names: Sequence[str], encoding: "RowEncoder", data: bytes) -> None:
        pass

    def saw_rejects(self, rejects: Sequence["Reject"], locate: "Locate") -> None:
        pass

    @property
    def wants_records(self) -> bool:
        """Only then is it worth any work to show them."""
        return (type(self).saw_rows, type(self).saw_trees) != (Progress.saw_rows, Progress.saw_trees)

    def saw_trees(self, data: bytes) -> None:
        """Lines of JSON. A one-shot run calls it only for a database."""

    def begin(self, phase: str, total: int | None) -> None:
        self.phase = phase
        self.total = total  # bytes, if known
        self.done = 0
