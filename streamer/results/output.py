"""The interface through which any kind of output is read back, and the paging that its implementations share.

A *tree* is the line of JSON that a trace is written as.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from streamer.errors import UsageError
from streamer.names import list_briefly
from streamer.results.blocks import (
    BLOCK_BYTES,
    Block,
    json_text,
    lines_starting,
    lines_with,
    map_blocks,
    reading_lines,
)
from streamer.results.collecting import collect
from streamer.results.heads import PageCollector, TracePage, TraceQuery
from streamer.traces.objects import trace_of

TRACES = "traces"
TREE_COLUMNS = {"id", "tree", "span_count"}  # A table that has these holds traces.
_PAGING_BLOCK_BYTES = 8 << 20
Row = dict[str, str | None]


class RowPage(NamedTuple):
    names: Sequence[str]  # the columns' names
    rows: list[list[str | None]]
    total: int  # how many rows match, on all pages


class PageSlice(NamedTuple):
    """Some consecutive records, whose number is known, and which are decoded only if they are on the page."""

    size: int
    # take(start, stop) decodes the records with those indexes in the slice.
    take: Callable[[int, int], list[Any]]

    @classmethod
    def of(cls, lines: list[bytes], decode: Callable[[bytes], Any]) -> "PageSlice":
        return cls(len(lines), lambda start, stop: list(map(decode, lines[start:stop])))


def page_of(slices: Iterable[PageSlice], offset: int, size: int) -> tuple[list[Any], int]:
    """Returns up to `size` records from `offset` on, and the number of all records."""
    records = []
    total = 0  # the records in the slices so far, and so the index of this slice's first
    for page_slice in slices:
        start = max(0, offset - total)
        stop = min(page_slice.size, offset + size - total)
        if start < stop:
            records += page_slice.take(start, stop)
        total += page_slice.size
    return records, total


class Output(ABC):
    """Something that a job has written, opened for reading. Each call reads its records afresh.

    `prefix` is the job's --table-prefix, or None if that is not known.
    """

    # Whether this could be a log, or a folder of logs, and not an output. It matters only if it has no traces.
    may_be_log = False
    is_from_logs = False  # whether its traces were made from logs just now
    lines_without_id = 0  # This is known only where the traces were made from logs just now.
    temp_dir: str | None = None  # the --temp-dir of the question that it was opened for

    def __init__(self, name: str, prefix: str | None) -> None:
        self.name = name
        self._prefix = prefix

    def paths(self) -> list[str]:
        """Returns the files that its tables are in. A database has none."""
        return []

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def tables(self) -> list[str]:
        """Returns the names of the tables that can be shown as rows, which a file of JSON trees cannot."""

    @abstractmethod
    def rows(self, table: str, search: str = "", offset: int = 0, size: int = 0) -> RowPage:
        """Returns a page of the rows that have `search` in some value, in any letter case.

        The page has up to `size` rows, so the default of 0 only counts them.
        """

    @abstractmethod
    def has_traces(self) -> bool: ...

    @abstractmethod
    def trees(self, size: int) -> Iterator[Block]:
        """Yields all its trees, in blocks of about `size` bytes where it can."""

    @abstractmethod
    def find(self, id: str) -> list[bytes]:
        """Returns the trees with exactly this id. There are several if a daemon wrote the trace in parts."""

    def traces_known_by(self, id: str) -> Iterator[str]:
        """Yields the ids of the traces that have `id` as a request id, or as the last 16 of their 32 hex digits."""
        # Either way the id ends a JSON string, so only the trees that have it before a quote need to be decoded.
        for line in self._trees_with(json_text(id) + b'"'):
            with reading_lines(self.name):
                trace = trace_of(line)
            is_low_half = len(trace.id) == 32 and trace.id[16:] == id
            if is_low_half or id in trace.request_ids:
                yield trace.id

    def ids_starting(self, start: str) -> Iterator[str]:
        """Yields the id of each tree that starts with this text."""
        tree_start = b'{"id":"' + json_text(start)
        for line in self._trees_with(tree_start):
            if line.startswith(tree_start):
                with reading_lines(self.name):
                    yield trace_of(line).id

    def traces(self, query: TraceQuery) -> TracePage:
        """Returns a page of the traces that match a query."""
        return collect(
            partial(self.trees, _PAGING_BLOCK_BYTES), partial(PageCollector, query), self.temp_dir
        ).page

    def _trees_with(self, text: bytes) -> Iterable[bytes]:
        """Gives the trees that have this text anywhere in their JSON."""
        lines_by_block = map_blocks(lambda data: lines_with(data, text).splitlines(), self.trees(BLOCK_BYTES))
        return chain.from_iterable(lines_by_block)

    def _choose_trace_table(self, tables: Sequence[str]) -> str | None:
        """Picks the job's table among some that hold traces, or returns None if it is not there.

        Raises UsageError if there are several, and neither a prefix nor the plain name "traces" decides.
        """
        if self._prefix is not None or TRACES in tables:
            wanted = (self._prefix or "") + TRACES
            return wanted if wanted in tables else None
        if len(tables) > 1:
            raise UsageError(f"{self.name} has traces in {list_briefly(tables)}; choose with --table-prefix")
        return tables[0] if tables else None


def find_in(blocks: Iterable[Block], id: str) -> list[bytes]:
    """Returns the trees in some blocks that have exactly this id, without their line ends."""
    tree_start = b'{"id":"%b","root":' % json_text(id)
    return list(chain.from_iterable(map_blocks(lambda data: lines_starting(data, tree_start), blocks)))
