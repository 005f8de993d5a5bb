"""What the `csv` and `schema` jobs share: from a source's first lines to a parser for the rest."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from streamer.engine.records import Lines, T
from streamer.errors import StreamerError
from streamer.job import CsvJob
from streamer.tables.cells import Cells
from streamer.tables.header import Layout, find_layout
from streamer.tables.parser import CsvParser

log = logging.getLogger(__name__)

_SPARE_BYTES = 1 << 20  # A worker parses at most two chunks and this much at a time.


@contextmanager
def about(source: str) -> Iterator[None]:
    """Puts the source's name before the message of an error that has none of its own."""
    try:
        yield
    except StreamerError as error:
        error.args = (f"{source}: {error}",)
        raise


def read_layout(
    job: CsvJob, source: str, head: str, expected: Sequence[str] = (), delimiter: str | None = None
) -> Layout:
    with about(source):
        layout = find_layout(
            head,
            delimiter=job.separator or delimiter,
            skip_lines=job.skip_lines,
            has_header=not job.no_header,
            trim=not job.no_trim,
            expected=expected,
        )
    if layout.titles:
        log.info(
            "%s: skipped %d title line(s) above the header on line %d",
            source,
            layout.titles,
            layout.lines,
        )
    if not layout.names:
        log.warning("%s is empty", source)
    return layout


def parser_for(job: CsvJob, layout: Layout, process: Callable[[Cells, Lines], T]) -> CsvParser[T]:
    return CsvParser(layout.dialect, max(1, len(layout.names)), 2 * job.chunk_size + _SPARE_BYTES, process)
