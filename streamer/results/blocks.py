"""Reads JSON Lines in *blocks* of whole lines, which several threads can fetch and search at once.

The engine's `Cutter` is not used here. It is for input, where a CR ends a line too and a byte order mark is dropped,
and it imports anyio, which `streamer show` must start without.

A *tree* is the line of JSON that a trace is written as. A function with `@compiled_in` has a faster version in
Cython.
"""

import logging
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from streamer.engine.reading.scanning import scan_windows
from streamer.engine.workers.cores import usable_cores
from streamer.errors import StreamerError
from streamer.kernel import compiled_in
from streamer.names import display_name
from streamer.sources.codecs.codec import Codec, Inflater, codec_by_content
from streamer.stores.local import LocalFile
from streamer.stores.store import StoredFile

log = logging.getLogger(__name__)

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 16 << 10
_MAGIC_BYTES = 16  # enough of a file's start to tell how it is compressed
_SCAN_BYTES = 16 << 10  # how much is read at a time in a search for a line end
_MOST_THREADS = 8
_LINE_FEED = re.compile(b"\n")


class Block(NamedTuple):
    """Some whole lines, which may not have been read yet."""

    source: str  # for messages
    read: Callable[[], bytes]  # returns the lines; any thread may call it

    @classmethod
    def of(cls, source: str, data: bytes) -> "Block":
        return cls(source, lambda: data)


class OutputFile:
    """An open file in any store, with its name for messages."""

    def __init__(self, name: str, stored: StoredFile) -> None:
        self.name = name
        self.stored = stored
        self.read = stored.read

    @classmethod
    def local(cls, path: str, name: str | None = None) -> "OutputFile":
        name = name or display_name(path)
        return cls(name, LocalFile(path, name))

    def head(self) -> bytes:
        """Returns the start of its content, inflated if the file is compressed."""
        stored = self.read(0, _HEAD_BYTES)
        if codec := codec_by_content(stored):
            return next(self._inflated(codec, _HEAD_BYTES), b"")
        return stored

    def blocks(self, size: int = BLOCK_BYTES, has_json: bool = True) -> Iterator[Block]:
        """Yields its content, as far as the file goes now, in blocks of about `size` bytes.

        Without `has_json`, it must not be compressed, and a last line that has no line feed is taken to be whole.
        """
        if codec := codec_by_content(self.read(0, _MAGIC_BYTES)):
            return self._whole_lines(self._inflated(codec, size))
        return self._unread_blocks(size, has_json)

    def _unread_blocks(self, size: int, has_json: bool) -> Iterator[Block]:
        """Cuts a plain file into blocks by reading only near the end of each. `Block.read` reads the rest later."""
        file_size = self.stored.size
        start = 0
        while start < file_size:
            last_byte = min(start + size, file_size) - 1
            stop = self._next_line_end(last_byte, file_size)
            if stop is None:  # The file ends with no line feed, perhaps because a job is still writing to it.
                yield from self._whole_lines(
                    [self.read(start, file_size - start), b"" if has_json else b"\n"]
                )
                return
            yield Block(self.name, partial(self.read, start, stop - start))
            start = stop

    def _next_line_end(self, start: int, file_size: int) -> int | None:
        """Returns the offset after the first line feed from `start` on, or None if there is none."""
        for window in scan_windows(start, stop=file_size, step=_SCAN_BYTES, file_size=file_size):
            data = self.read(window.start, window.stop - window.start)
            if line_end := window.first_line_end(data, _LINE_FEED):
                return line_end
        return None

    def _inflated(self, codec: Codec, size: int) -> Iterator[bytes]:
        from streamer.sources.packing import decoded  # Imported late, since a plain file does not need it.

        step = size // 4  # Compressed bytes grow severalfold, so fewer than `size` are read at a time.
        stored = (self.read(offset, step) for offset in range(0, self.stored.size, step))
        return decoded(stored, Inflater(self.name, codec), size)

    def _whole_lines(self, pieces: Iterable[bytes]) -> Iterator[Block]:
        """Cuts pieces of any size into blocks. A last line with no line feed is kept only if it is whole JSON."""
        unfinished: list[bytes] = []
        for piece in pieces:
            lines_end = piece.rfind(b"\n") + 1
            if lines_end:
                yield Block.of(self.name, b"".join([*unfinished, piece[:lines_end]]))
                unfinished = []
            unfinished.append(piece[lines_end:])
        last_line = b"".join(unfinished)
        if not last_line.strip():
            return
        try:
            msgspec.json.decode(last_line, type=msgspec.Raw)
        except (ValueError, RecursionError):
            log.warning("%s ends in the middle of a line, which is left out", self.name)
        else:
            yield Block.of(self.name, last_line + b"\n")


@contextmanager
def reading_lines(source: str) -> Iterator[None]:
    """Reports any ValueError that is raised within as a damaged line of the source."""
    try:
        yield
    except ValueError as error:
        raise StreamerError(f"{source} has a line that streamer did not write: {error}") from None


def map_blocks(function: Callable[[bytes], T], blocks: Iterable[Block]) -> Iterator[T]:
    """Reads each block and applies a function to it, in several threads, and yields the results in order.

    A ValueError from the function is reported as a damaged line.
    """

    def apply(block: Block) -> T:
        with reading_lines(block.source):
            return function(block.read())

    threads = min(usable_cores(), _MOST_THREADS)
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            running.append(pool.submit(apply, block))
            if len(running) > 2 * threads:  # This keeps every thread busy, and bounds the blocks in memory.
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def json_text(text: str) -> bytes:
    """Spells a text as it would stand between the quotes of a JSON string."""
    return msgspec.json.encode(text.encode(errors="replace").decode())[1:-1]


def lines_with(data: bytes, text: bytes, ignores_case: bool = False) -> bytes:
    """Returns the lines that contain a text, with their line ends. An empty text matches every line."""
    if not text:
        return data
    if ignores_case and not text.isascii():  # `bytes.lower` knows only ASCII.
        wanted = text.decode().lower()
        return "".join(f"{line}\n" for line in data.decode().split("\n") if wanted in line.lower()).encode()
    searched = data
    if ignores_case:
        searched = data.lower()
        text = text.lower()
    lines = []
    line_stop = 0
    while (offset := searched.find(text, line_stop)) >= 0:
        line_start = data.rfind(b"\n", 0, offset) + 1
        line_feed = data.find(b"\n", offset)
        line_stop = line_feed + 1 if line_feed >= 0 else len(data)
        lines.append(data[line_start:line_stop])
    return b"".join(lines)


@compiled_in("streamer.results._kernel")
def lines_starting(data: bytes, start: bytes) -> list[bytes]:
    """Returns the lines that begin with the text `start`, without their line ends."""
    return re.findall(b"(?m)^%b.*" % re.escape(start), data) if start in data else []


def up_to_id(tree: bytes) -> bytes:
    """Returns the start of a tree's JSON, which stands for its id, since it starts with {"id":"...","root":."""
    return tree.partition(b',"root":')[0]


@compiled_in("streamer.results._kernel")
def id_keys(data: bytes) -> "array[int]":
    """Hashes the id of the tree on each line that is not empty. The hashes hold only within this process."""
    ids = (up_to_id(line) for line in data.split(b"\n") if line)
    return array("Q", [hash(id) % 2**64 for id in ids])
