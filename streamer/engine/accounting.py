"""Accounting for every record: it is counted as written, or it goes to the rejects."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import anyio
import msgspec

from streamer.engine.lines import Chunk
from streamer.engine.protocols import Sink
from streamer.engine.records import (
    DEPTH,
    ENTRY_WIDTH,
    PLACE_BITS,
    RECORDS,
    Reject,
    too_long,
)
from streamer.engine.stats import Progress
from streamer.errors import RejectedError


class RejectRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of the rejects file."""

    source: str
    line: int
    reason: str
    message: str
    text: str
    column: str | None = None


_encode_lines = msgspec.json.Encoder().encode_lines
Locate = Callable[[int], tuple[str, int]]  # from a place to its source and line


def reject_record(reject: Reject, locate: Locate) -> RejectRecord:
    message = (
        reject.message
        if reject.rival is None
        else "{} at {}:{}".format(reject.message, *locate(reject.rival))
    )
    return RejectRecord(*locate(reject.place), reject.reason, message, reject.text, reject.column)


def most_telling(unrelated: Sequence[Reject]) -> Reject:
    return next((reject for reject in reversed(unrelated) if reject.message), unrelated[0])


def encode_rejects(rejects: Sequence[Reject], locate: Locate) -> bytes:
    return _encode_lines(
        [reject_record(reject, locate) for reject in rejects if reject.reason != "unrelated"]
    )


class Accounting:
    def __init__(self, rejects: Sink, max_rejects: int | None, progress: Progress) -> None:
        self.progress = progress
        self.read = 0
        self.written = 0
        self.groups = 0
        self.depths = 0
        self.rejected: Counter[str] = Counter()
        self.chunk_numbers: Iterator[int] = count()  # those that are free
        self.first_reject: RejectRecord | None = None
        self._rejects = rejects
        self._max_rejects = max_rejects
        self._chunks: dict[int, tuple[str, int]] = {}  # each one's source and first line
        self._next_line = 1
        self._writing = anyio.Lock()

    async def admit(self, chunk: Chunk, lines: int, good: int, rejects: Sequence[Reject]) -> None:
        """Counts a chunk's lines. Chunks first come in order; one that comes again is passed over."""
        if chunk.number in self._chunks:
            return
        if chunk.too_long:
            lines, rejects = 1, [too_long(chunk.number << PLACE_BITS, chunk.data)]
        self.number_lines(chunk.number, chunk.source.name, chunk.first_line, lines)
        self.read += good + len(rejects)
        await self.reject(rejects)

    def number_lines(self, chunk: int, source: str, first_line: int | None, lines: int) -> None:
        """With no `first_line`, the chunk goes on from the one before."""
        first_line = first_line or self._next_line
        self._chunks[chunk] = source, first_line
        self._next_line = first_line + lines

    async def reject(self, rejects: Sequence[Reject]) -> None:
        if not rejects:
            return
        if not self.first_reject or self.first_reject.reason == "unrelated":  # Any other tells more.
            others = (reject for reject in rejects if reject.reason != "unrelated")
            if first := next(others, None if self.first_reject else most_telling(rejects)):
                self.first_reject = reject_record(first, self.locate)
        self.progress.saw_rejects(rejects, self.locate)
        self.rejected.update(reject.reason for reject in rejects)
        if lines := encode_rejects(rejects, self.locate):
            async with self._writing:
                await self._rejects.write([lines])
        if self.has_too_many_rejects:
            raise RejectedError(
                f"more rejects than --max-rejects {self._max_rejects}. {self.describe_first()}"
            )

    @property
    def has_too_many_rejects(self) -> bool:
        most = self._max_rejects
        return most is not None and self.rejected.total() - self.rejected["unrelated"] > most

    def require_some_written(self) -> None:
        if self.read and not self.written:
            raise RejectedError(f"no record was accepted, of {self.read:,} read. {self.describe_first()}")

    def describe_first(self) -> str:
        first = self.first_reject
        assert first is not None
        place = f"{first.source}:{first.line}"
        return f"See {place}, {first.reason}: {first.message}. It reads: {first.text[:200]}"

    def count_written(self, entries: "array[int]") -> int:
        """Returns how many of these groups were rendered."""
        depths = entries[DEPTH::ENTRY_WIDTH].tolist()
        rendered = len(depths) - depths.count(0)
        self.groups += rendered
        self.depths += sum(depths)
        self.written += sum(entries[RECORDS::ENTRY_WIDTH])
        return rendered

    def take_back(self, records: int, depth: int) -> None:
        """Uncounts one group."""
        self.groups -= 1
        self.depths -= depth
        self.written -= records

    def forget_written(self) -> None:
        self.written = self.groups = self.depths = 0

    def locate(self, place: int) -> tuple[str, int]:
        number, index = divmod(place, 1 << PLACE_BITS)
        source, first_line = self._chunks[number]
        return source, first_line + index
