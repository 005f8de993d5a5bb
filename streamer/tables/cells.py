"""From a chunk of CSV to columns of text."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, count
from operator import not_

from streamer.engine.records import Lines, Reason, Reject, excerpt, reject_text
from streamer.tables.dialect import Dialect, read_records, split_lines

MAX_CELLS = 1_000_000  # Short rows under a wide header make far more cells than they have bytes.
_ASCII_SPACES = " \t\v\f\x1c\x1d\x1e\x1f"


class RecordText:
    """Finds the text of a chunk's records again, which only rejects need."""

    def __init__(self, lines: Lines, stops: dict[int, int]) -> None:
        self.lines = lines
        self._stops = stops

    @cached_property
    def _raw(self) -> list[bytes]:
        return self.lines.data.splitlines(keepends=True)

    def size(self, lines: int) -> int:
        return sum(map(len, self._raw[:lines]))

    def record(self, start: int) -> tuple[int, str]:
        """The place and the text of the record that starts on this line."""
        return self.lines.places[start], reject_text(self._bytes(start))

    def reject(self, start: int, reason: Reason, message: str, column: str | None = None) -> Reject:
        text = (excerpt if reason == "too_long" else reject_text)(self._bytes(start))
        return Reject(self.lines.places[start], reason, message, text, column)

    def _bytes(self, start: int) -> bytes:
        return b"".join(self._raw[start : self._stops.get(start, start + 1)])

    def reject_long(self, start: int, fields: int, width: int) -> Reject:
        return self.reject(start, "malformed", f"the row has {fields} fields, and the header has {width}")

    def reject_value(self, start: int, column: str, problem: str) -> Reject:
        return self.reject(start, "invalid", f"{column}: {problem}", column)


class Cells:
    """The rows of a chunk, as `width` columns. An empty string is a null.

    It covers the first `consumed` bytes: an unfinished record is left, and so is what lies past
    about `budget` bytes. Raises UnicodeDecodeError.
    """

    def __init__(self, lines: Lines, dialect: Dialect, width: int, is_last: bool, budget: int) -> None:
        self.columns: list[list[str]] = []
        self.starts: Sequence[int] = ()
        self.stops: dict[int, int] = {}
        self.rejects: list[Reject] = []
        self.text = RecordText(lines, self.stops)
        self.padded = self.lines = self.consumed = 0
        self._dialect, self._width = dialect, width
        data = lines.data
        if len(data) <= budget:
            self._read(data, is_last)
        else:
            self._read(
                data[: data.rfind(b"\n", 0, budget) + 1 or data.rfind(b"\r", 0, budget - 1) + 1], False
            )
            if not self.consumed or data[self.consumed - 1 : self.consumed + 1] == b"\r\n":
                self.rejects, self.padded = [], 0
                self._read(data, is_last, only_one=True)
        if "" in self.columns[0]:
            empty = compress(count(), map(not_, self.columns[0]))
            self.drop({row for row in empty if not any(column[row] for column in self.columns)})

    def drop(self, rows: set[int]) -> None:
        if rows:
            keep = [True] * len(self.starts)
            for row in rows:
                keep[row] = False
            self.columns = [list(compress(column, keep)) for column in self.columns]
            self.starts = list(compress(self.starts, keep))

    def _read(self, data: bytes, is_last: bool, only_one: bool = False) -> None:
        text = data.decode()
        self.consumed = len(data)
        is_plain = '"' not in text and not only_one and self._split_plain(text)
        if not is_plain:
            self._split_any(
                split_lines(text), is_last, 1 if only_one else max(MAX_CELLS, len(data)) // self._width
            )
        if self._dialect.trim and not (is_plain and self._has_no_spaces(text)):
            self.columns = [list(map(str.strip, column)) for column in self.columns]

    def _has_no_spaces(self, text: str) -> bool:
        return text.isascii() and not any(c in text for c in _ASCII_SPACES if c != self._dialect.separator)

    def _split_plain(self, text: str) -> bool:
        """Splits the whole chunk at once, if every line has just the right number of fields."""
        separator, stride = self._dialect.separator, self._width + 1
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        spread = text.replace("\n", f"{separator}\n{separator}")
        lines = (len(spread) - len(text)) // 2
        cells = spread.split(separator)
        cells.pop()
        if len(cells) != lines * stride or cells[self._width :: stride].count("\n") != lines:
            return False
        self.columns = [cells[first::stride] for first in range(self._width)]
        self.starts, self.lines = range(lines), lines
        return True

    def _split_any(self, lines: list[str], is_last: bool, most: int) -> None:
        rows, starts, stops, broken, self.lines = read_records(lines, self._dialect, is_last, most)
        self.stops.update(stops)
        if self.lines < len(lines):
            self.consumed = self.text.size(self.lines)
        self.rejects += [self.text.reject(*record) for record in broken]
        width = self._width
        for index in list(compress(count(), map(width.__ne__, map(len, rows)))):
            row = rows[index]
            if any(map(str.strip, row[width:])):
                self.rejects.append(self.text.reject_long(starts[index], len(row), width))
                row = []
            elif not any(map(str.strip, row)):
                row = []
            self.padded += 0 < len(row) < width
            rows[index] = row[:width] + [""] * (width - len(row))
        self.columns = list(map(list, zip(*rows, strict=True))) if rows else [[] for _ in range(width)]
        self.starts = starts
