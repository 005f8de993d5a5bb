"""Shows every trace of some outputs to a collector, whole even if it was written in parts.

A *tree* is the line of JSON that a trace is written as. A daemon may write a trace as several trees with one id,
its *parts*. A *key* is the 64-bit hash of an id.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, Protocol, TypeVar

from streamer.engine.grouping.index import new_index
from streamer.results.blocks import BLOCK_BYTES, Block, id_keys, map_blocks, up_to_id

_KEYS_AT_ONCE = 4_000_000


class Collector(Protocol):
    """Sums up blocks of trees in two steps, of which the first can run in parallel."""

    def scan(self, data: bytes) -> Any:
        """Sums up one block of trees, as JSON Lines. It runs in several threads at once, and may raise ValueError."""

    def add(self, scanned: Any) -> None:
        """Adds a result of `scan` to the total. It is called in the order of the blocks, by one thread."""


C = TypeVar("C", bound=Collector)


def collect(
    read_trees: Callable[[], Iterable[Block]], new_collector: Callable[[], C], temp_dir: str | None
) -> C:
    """Returns a collector that has been shown each trace once.

    Few outputs have traces in parts, so the first pass assumes that there are none. If an id turns out to repeat,
    `read_trees` is called again, and a new collector is shown the traces with their parts joined.
    """
    collector = new_collector()
    keys = array("Q")
    for block_keys, scanned in map_blocks(lambda data: (id_keys(data), collector.scan(data)), read_trees()):
        keys += block_keys
        collector.add(scanned)
    repeated_keys = _repeated(keys)
    if repeated_keys:
        return _collect_joined(read_trees(), new_collector(), repeated_keys, temp_dir)
    return collector


def _repeated(keys: "array[int]") -> set[int]:
    """Returns the keys that occur more than once. To bound memory, it indexes only a share of them at a time."""
    shares = len(keys) // _KEYS_AT_ONCE + 1
    repeated = set()
    for share in range(shares):
        share_keys = keys if shares == 1 else array("Q", (key for key in keys if key % shares == share))
        # The engine's index serves as a fast set, which forgets nothing while `oldest` is 0. `admit` returns a pair
        # for each key that it has seen before, starting with that key's position in `share_keys`.
        repeats = new_index().admit(share_keys, first=0, oldest=0)
        repeated.update([share_keys[position] for position, _ in repeats])
    return repeated


def _collect_joined(trees: Iterable[Block], collector: C, repeated_keys: set[int], temp_dir: str | None) -> C:
    """Shows the collector each trace that is on one line, and then the other traces, joined from their parts."""
    from streamer.engine.scratch_database import scratch_database

    def scan_whole_traces(data: bytes) -> tuple[list[bytes], Any]:
        """Returns the block's parts, to be joined later, and the collector's scan of its other lines."""
        whole: list[bytes] = []
        parts: list[bytes] = []
        for line, key in zip(filter(None, data.split(b"\n")), id_keys(data), strict=True):
            if key in repeated_keys and line.strip():
                parts.append(line)
            else:
                whole.append(line)
        return parts, collector.scan(b"\n".join([*whole, b""]))

    with scratch_database(temp_dir) as aside:
        aside.execute("CREATE TABLE parts (id BLOB, line BLOB)")
        aside.execute(
            "CREATE INDEX by_id ON parts (id)"
        )  # Sorting would spill to SQLite's own temporary folder.
        for parts, scanned in map_blocks(scan_whole_traces, trees):
            collector.add(scanned)
            aside.executemany("INSERT INTO parts VALUES (?, ?)", ((up_to_id(line), line) for line in parts))
        rows = aside.execute("SELECT id, line FROM parts ORDER BY id, rowid")
        for scanned in map_blocks(collector.scan, _joined_blocks(rows)):
            collector.add(scanned)
    return collector


def _joined_blocks(rows: Iterable[tuple[bytes, bytes]]) -> Iterator[Block]:
    """Turns (id, part) pairs, sorted by id, into blocks of whole trees. A block's parts are joined when it is read."""
    from streamer.traces.unlinking import join_trees

    def block_of(traces: list[list[bytes]]) -> Block:
        return Block("the output", lambda: b"".join(map(join_trees, traces)))

    traces: list[list[bytes]] = []
    size = 0
    for _, rows_of_trace in groupby(rows, key=lambda row: row[0]):
        parts = [line for _, line in rows_of_trace]
        traces.append(parts)
        size += sum(map(len, parts))
        if size >= BLOCK_BYTES // 4:  # These blocks are small, since joining decodes every tree in them.
            yield block_of(traces)
            traces = []
            size = 0
    yield block_of(traces)
