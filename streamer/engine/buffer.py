"""The bounded FIFO, keyed by id."""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import compress, count

from streamer.engine.records import ENTRY_WIDTH, Grouped, Lines, Piece

MAX_BYTES = 128 << 20
# An eviction ends early once it has gathered this many lines, and leaves a larger group to the
# second pass. That bounds what one call to the pool holds, and how long the event loop is busy.
MAX_JOINED_LINES = 50_000

_MOVED = -1  # in place of the key of a fragment that belongs to an older id


class _Batch:
    """One chunk's groups. Each is a *fragment*: the lines that one id has in that chunk."""

    def __init__(self, lines: Lines, grouped: Grouped) -> None:
        self.lines = lines
        self.grouped = grouped
        self.keys = grouped.keys.tolist()
        self.moved: list[int] = []
        self.evicted = 0
        self.size = len(lines.data) + len(grouped.output)

    def members(self, index: int) -> "array[int]":
        bounds = self.grouped.member_bounds
        return self.grouped.members[bounds[index] : bounds[index + 1]]


class Eviction:
    """Ids that left the buffer, oldest first, with their entries and output.

    An id with one fragment comes as it was rendered ahead. One with several leaves a gap, which
    reads as an unrendered group unless `fill_gaps` is given a rendering of the `joined` lines.
    """

    def __init__(self) -> None:
        self.entries = array("Q")
        self.pieces: list[Piece] = []
        self._gaps: list[tuple[int, int]] = []  # into entries and pieces
        self._lines: list[bytes] = []
        self._places = array("Q")

    @property
    def joined(self) -> Lines:
        return Lines(b"".join(self._lines), self._places)

    @property
    def is_full(self) -> bool:
        return len(self._lines) >= MAX_JOINED_LINES

    def add_single(self, batch: _Batch, start: int, stop: int) -> None:
        entries, output, bounds = batch.grouped[:3]
        self.entries += entries[start * ENTRY_WIDTH : stop * ENTRY_WIDTH]
        self.pieces.append(memoryview(output)[bounds[start] : bounds[stop]])

    def add_joined(self, key: int, fragments: list[tuple[_Batch, int]]) -> None:
        parts = [(batch, batch.members(index)) for batch, index in fragments]
        if sum(len(members) for _, members in parts) <= MAX_JOINED_LINES:
            self._gaps.append((len(self.entries), len(self.pieces)))
            self.pieces.append(b"")
            for batch, members in parts:
                (data, places), bounds = batch.lines, batch.grouped.line_bounds
                self._lines += [data[bounds[line] : bounds[line + 1]] for line in members]
                self._places.extend(map(places.__getitem__, members))
        self.entries.extend((key, 0, 0, 0))

    def fill_gaps(self, grouped: Grouped) -> None:
        if grouped.keys.tolist() != [self.entries[entry] for entry, _ in self._gaps]:
            return  # Two ids share a key. The second pass will sort them out.
        entries, output, bounds = grouped[:3]
        for index, (entry, piece) in enumerate(self._gaps):
            self.entries[entry : entry + ENTRY_WIDTH] = entries[
                index * ENTRY_WIDTH : (index + 1) * ENTRY_WIDTH
            ]
            self.pieces[piece] = output[bounds[index] : bounds[index + 1]]


class Buffer:
    """Holds at most `capacity` ids and `max_bytes`, and lets the oldest go `evict_batch` at a time.

    Most ids have one fragment, so they are handled in runs, and never one by one in Python.
    """

    def __init__(self, capacity: int, evict_batch: int, max_bytes: int = MAX_BYTES) -> None:
        self._capacity = capacity
        self._evict_batch = evict_batch
        self._max_bytes = max_bytes
        self._bytes = 0
        self._batches: deque[_Batch] = deque()
        self._ids: set[int] = set()
        self._later: dict[int, list[tuple[_Batch, int]]] = {_MOVED: []}  # fragments after an id's first

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, lines: Lines, grouped: Grouped) -> Iterator[Eviction]:
        """Takes in a chunk, and evicts as much as that makes necessary."""
        batch = _Batch(lines, grouped._replace(rejects=[]))
        keys = batch.keys
        batch.moved = list(compress(count(), map(self._ids.__contains__, keys)))
        self._ids.update(keys)
        for index in batch.moved:
            self._later.setdefault(keys[index], []).append((batch, index))
            keys[index] = _MOVED
        if keys:
            self._batches.append(batch)
            self._bytes += batch.size
        yield from self._evict(len(self) - self._capacity)
        while self._bytes > self._max_bytes:
            yield from self._evict_oldest_batch()

    def drain(self) -> Iterator[Eviction]:
        while self._batches:
            yield from self._evict_oldest_batch()

    def _evict_oldest_batch(self) -> Iterator[Eviction]:
        return self._evict(max(1, len(self._batches[0].keys) - self._batches[0].evicted))

    def _evict(self, least: int) -> Iterator[Eviction]:
        """Evicts whole multiples of `evict_batch`. They share an Eviction where they can."""
        if least <= 0:
            return
        wanted = -(-least // self._evict_batch) * self._evict_batch
        eviction = Eviction()
        while wanted and self._batches:
            batch = self._batches[0]
            start = batch.evicted
            stop = min(start + wanted, len(batch.keys))
            wanted -= stop - start - (bisect_left(batch.moved, stop) - bisect_left(batch.moved, start))
            keys = batch.keys[start:stop]
            self._ids.difference_update(keys)
            for index in list(compress(count(start), map(self._later.__contains__, keys))):
                if start < index:
                    eviction.add_single(batch, start, index)
                start = index + 1
                if (key := batch.keys[index]) != _MOVED:
                    eviction.add_joined(key, [(batch, index), *self._later.pop(key, ())])
                if eviction.is_full:
                    yield eviction
                    eviction = Eviction()
            if start < stop:
                eviction.add_single(batch, start, stop)
            batch.evicted = stop
            if stop == len(batch.keys):
                self._bytes -= self._batches.popleft().size
        yield eviction
