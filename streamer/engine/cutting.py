"""Cutting a local file into ranges of whole lines, from a look at the end of each."""

from collections.abc import AsyncIterator

from anyio import to_thread

from streamer.engine.head import HEAD_BYTES
from streamer.engine.lines import LINE_END, MAX_CHUNK_LINES, Cut, Cutter, count_lines, last_line_end
from streamer.engine.ranges import FileRange, OpenFile
from streamer.engine.records import MAX_RECORD_BYTES

_TAIL_BYTES, _SAMPLE_BYTES, _SAMPLES = 16 << 10, 1 << 10, 8
_RANGES_AT_ONCE = 16


async def cut_file(whole: FileRange, size: int, limit: int) -> AsyncIterator[Cut | FileRange]:
    """Its start and its end are read here, and so is any stretch of very long lines.

    A range takes no memory until its turn comes, so it is twice the `size` of a block, and costs half the calls.
    """
    cutter, at = Cutter(limit), 0
    while at < whole.stop:
        start, ranges = cutter.offset, []
        if start and at - start < size:
            ranges = await to_thread.run_sync(_ranges_from, whole, start, min(2 * size, MAX_RECORD_BYTES))
        if ranges:
            cutter = Cutter(limit, at := ranges[-1].stop)
            for own in ranges:
                yield own
        else:
            wanted = size if at else min(size, HEAD_BYTES + _TAIL_BYTES)  # Workers wait for the first.
            block = await to_thread.run_sync(whole.file.read, at, at := min(at + wanted, whole.stop))
            for cut in cutter.feed(block):
                yield cut
    for cut in cutter.finish():
        yield cut


def _ranges_from(whole: FileRange, start: int, size: int) -> list[FileRange]:
    ranges: list[FileRange] = []
    while len(ranges) < _RANGES_AT_ONCE and start + size < whole.stop:
        stop = start + _size_of_few_lines(whole.file, start, size)
        looked = min(stop - start, _TAIL_BYTES)
        window = whole.file.read(stop - looked, stop + 1)  # One more byte tells a CR from a CRLF.
        first, last = LINE_END.search(window), last_line_end(window, looked)
        if not first or first.end() >= last:
            break
        ranges.append(FileRange(whole.file, start, start := stop - looked + last, window[first.end() : last]))
    return ranges


def _size_of_few_lines(file: OpenFile, start: int, size: int) -> int:
    """Within MAX_CHUNK_LINES, if no lines are shorter than those of some samples."""
    if size <= MAX_CHUNK_LINES:
        return size
    starts = range(start, start + size - _SAMPLE_BYTES, size // _SAMPLES)
    most = max(count_lines(file.read(at, at + _SAMPLE_BYTES)) for at in starts)
    return min(size, MAX_CHUNK_LINES * _SAMPLE_BYTES // max(most, 1))
