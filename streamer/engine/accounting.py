"""Accounting for every record: it is counted as written, or it goes to the rejects."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

import anyio

from streamer.engine.counters import Counters, Refusal, Unit
from streamer.engine.lines import Chunk
from streamer.engine.progress import Progress
from streamer.engine.protocols import Sink
from streamer.engine.records import PLACE_BITS, Reject, too_long
from streamer.engine.rejects import RejectRecord, encode_rejects, most_telling, reject_record
from streamer.errors import RejectedError

_ENCODED_AT_ONCE = 10_000


class Accounting(Counters):
    """The counts of a run that ends, with its line numbers, its rejects file and its limit on rejects."""

    def __init__(self, rejects: Sink, max_rejects: int | None, progress: Progress) -> None:
        super().__init__()
        self.progress = progress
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
        self.count_rejects(rejects)
        async with self._writing:
            for at in range(0, len(rejects), _ENCODED_AT_ONCE):
                if lines := encode_rejects(rejects[at : at + _ENCODED_AT_ONCE], self.locate):
                    await self._rejects.write([lines])
        if self.has_too_many_rejects:
            raise RejectedError(
                f"more rejects than --max-rejects {self._max_rejects}. {self.describe_first()}"
            )

    async def refuse(self, unit_at: Callable[[int], Unit], refusals: Sequence[Refusal]) -> None:
        """Rejects units that were counted as written."""
        await self.reject([r for refusal in refusals for r in self.take_back(refusal, unit_at(refusal.unit))])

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

    def locate(self, place: int) -> tuple[str, int]:
        number, index = divmod(place, 1 << PLACE_BITS)
        source, first_line = self._chunks[number]
        return source, first_line + index
