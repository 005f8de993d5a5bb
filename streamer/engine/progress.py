"""What a display may know of a running job."""

from collections.abc import Sequence
from typing import Protocol

from streamer.engine.counters import Counters
from streamer.engine.records import Reject
from streamer.engine.rejects import Locate


class RowViewer(Protocol):
    """Shows rows that have been encoded for a destination."""

    def sample(self, data: bytes, most: int, from_end: bool = False) -> list[bytes]:
        """The first or the last rows, each in a form that `decode` takes."""

    def decode(self, row: bytes) -> list[str | None]: ...


class Progress:
    """How far a running job is. The job changes it, and a display may read it at any time.

    A subclass can look at records as they pass. Its methods run on the event loop, so they must be quick.
    """

    def __init__(self) -> None:
        self.counts = Counters()
        self.buffered = 0  # ids in the FIFO
        self.rejects_path: str | None = None  # once it is published
        self.begin("starting", None)

    def saw_rows(self, table: str, names: Sequence[str], viewer: RowViewer, data: bytes) -> None:
        pass

    def saw_rejects(self, rejects: Sequence[Reject], locate: Locate) -> None:
        pass

    @property
    def wants_records(self) -> bool:
        """Only then is it worth any work to show them."""
        return (type(self).saw_rows, type(self).saw_trees) != (Progress.saw_rows, Progress.saw_trees)

    def saw_trees(self, data: bytes) -> None:
        """Lines of JSON. A one-shot run does not call it if the trees are its output."""

    def begin(self, phase: str, total: int | None) -> None:
        self.phase = phase
        self.total = total  # bytes, if known
        self.done = 0
