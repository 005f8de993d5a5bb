"""Showing every trace of some outputs to a collector, whole even if it was written in parts."""

import sqlite3
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, Protocol, TypeVar

from xxhash import xxh64_intdigest

from streamer.errors import StreamerError
from streamer.results.blocks import BLOCK_BYTES, Block, lines_ending_in_a_number, map_blocks


class Collector(Protocol):
    def look(self, data: bytes) -> Any:
        """Takes trees as JSON Lines. It runs in several threads at once, and may raise ValueError."""

    def add(self, found: Any) -> None:
        """Takes the results of `look`, in order."""


C = TypeVar("C", bound=Collector)


def collect(trees: Callable[[], Iterable[Block]], new: Callable[[], C], may_repeat: bool = False) -> C:
    """Few outputs have parts, so it reads a second time only when it has come across some.

    `may_repeat` is for the trees of several runs, in which nothing marks an id that another has too.
    """
    collector = new()
    in_parts = _repeated(trees()) if may_repeat else set()
    if in_parts:
        return _collect_joined(trees(), collector, in_parts)

    def look(data: bytes) -> tuple[list[int], Any]:
        later = [_key(line) for line in lines_ending_in_a_number(data) if b',"part":' in line[-30:]]
        return later, None if later or in_parts else collector.look(data)

    for later, found in map_blocks(look, trees()):
        in_parts.update(later)
        if not in_parts:
            collector.add(found)
    return _collect_joined(trees(), new(), in_parts) if in_parts else collector


def _repeated(trees: Iterable[Block]) -> set[int]:
    """The keys of the ids that are on several lines. Only a small share of all is ever in a set."""
    shares = [array("Q") for _ in range(256)]
    for keys in map_blocks(lambda data: list(map(_key, data.split(b"\n")[:-1])), trees):
        for key in keys:
            shares[key & 255].append(key)
    return {key for own in shares for key, count in Counter(own).items() if count > 1}


def _id(line: bytes) -> bytes:
    return line[: line.find(b',"root":')]


def _key(line: bytes) -> int:
    return xxh64_intdigest(_id(line))


def _collect_joined(trees: Iterable[Block], collector: C, in_parts: set[int]) -> C:
    def look(data: bytes) -> tuple[list[bytes], Any]:
        whole: list[bytes] = []
        parts: list[bytes] = []
        for line in data.split(b"\n"):
            (parts if line and _key(line) in in_parts else whole).append(line)
        return parts, collector.look(b"\n".join(whole))

    try:
        with closing(sqlite3.connect("")) as waiting:  # a temporary file, once it outgrows the cache
            waiting.execute("CREATE TABLE parts (id BLOB, line BLOB)")
            for parts, found in map_blocks(look, trees):
                collector.add(found)
                waiting.executemany("INSERT INTO parts VALUES (?, ?)", ((_id(line), line) for line in parts))
            rows = waiting.execute("SELECT id, line FROM parts ORDER BY id, rowid")
            for found in map_blocks(collector.look, _joined_blocks(rows)):
                collector.add(found)
    except sqlite3.Error as error:
        raise StreamerError(f"cannot keep the parts of traces in a temporary file: {error}") from None
    return collector


def _joined_blocks(rows: Iterable[tuple[bytes, bytes]]) -> Iterator[Block]:
    from streamer.traces.unlinking import joined

    def block(traces: list[list[bytes]]) -> Block:
        return Block("the output", lambda: b"".join(map(joined, traces)))

    traces: list[list[bytes]] = []
    size = 0
    for _, own in groupby(rows, key=lambda row: row[0]):
        traces.append([line for _, line in own])
        if (size := size + sum(map(len, traces[-1]))) >= BLOCK_BYTES // 4:
            yield block(traces)
            traces, size = [], 0
    yield block(traces)
