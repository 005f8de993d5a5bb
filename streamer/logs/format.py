"""What a log format provides."""

from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from streamer.engine.records import Extract, Extracted, Lines, Reject
from streamer.traces.spans import Fields, make_records

if TYPE_CHECKING:
    from streamer.job import TracesJob


class LogFormat(NamedTuple):
    # From a job's options to the function that reads its lines. Raises UsageError.
    reader: Callable[["TracesJob"], Extract]
    # Whether a line, without its end, shows that its file has this format. If None, --format must name it.
    recognises: Callable[[bytes], bool] | None = None


class Found(NamedTuple):
    """What a reader has found so far. The first three have an item for each span."""

    spans: list[Fields]
    places: list[int]
    texts: list[bytes]  # what its reject would show, with no line end
    rejects: list[Reject]

    def extracted(self, lines: int) -> Extracted:
        return Extracted(
            Lines(make_records(self.spans, self.texts), array("Q", self.places)), lines, self.rejects
        )
