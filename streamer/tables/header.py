"""Finding a file's separator and header from its first lines."""

import re
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from streamer.errors import StreamerError
from streamer.tables.dialect import Dialect, read_records, split_lines
from streamer.tables.naming import distinct, loosely

SEPARATORS = ",;\t|"
MAX_COLUMNS = 10_000
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 250_000  # never more than the engine's head holds
_MAX_TITLE_RECORDS = 30
_HAS_DIGIT = re.compile(r"\d").search
_IS_VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*").fullmatch


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]  # none if the file is empty
    lines: int  # before the first row
    titles: int = 0  # lines of text that were found above the header


class _Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]
    extent: int  # up to the last cell that is not empty


class _Reading:
    """The sample as one separator splits it, without blank rows."""

    def __init__(self, lines: list[str], dialect: Dialect) -> None:
        self.dialect = dialect
        rows, starts, stops, broken, _ = read_records(lines, dialect, is_last=True)
        self.first_broken = broken[0].start if broken else len(lines)
        self.records = []
        for row, start in zip(rows, starts, strict=True):
            cells = [cell.strip() for cell in row]
            if extent := max((at for at, cell in enumerate(cells, 1) if cell), default=0):
                self.records.append(_Record(start, stops.get(start, start + 1), cells, extent))

    def score(self, at: int) -> tuple[int, int, int]:
        """How well the rows below would fit this record as their header."""
        width, below = len(self.records[at].cells), self.records[at + 1 :]
        fitting = sum(len(row.cells) > 1 and row.extent <= width for row in below)
        return fitting, sum(len(row.cells) == width for row in below), width

    def fits(self, at: int) -> bool:
        return len(self.records[at].cells) > 1 and 2 * self.score(at)[0] >= len(self.records) - at - 1

    def under_titles(self) -> int:
        """The first record that is as wide as most of those below it."""
        for at, record in enumerate(self.records[:_MAX_TITLE_RECORDS]):
            below = [row.extent for row in self.records[at + 1 :]]
            if not below or record.extent >= median_low(below):
                return at
            if len(record.cells) >= median_low(below) and 2 * record.extent > median_low(below):
                return at  # a header whose last names are empty
        return 0

    def looks_like_names(self, at: int) -> bool:
        """Whether a record has only words, above a column that has digits all the way down."""
        cells, below = self.records[at].cells, self.records[at + 1 :]
        if any(map(_IS_VALUE, cells)):
            return False
        for position, name in enumerate(cells):
            values = [row.cells[position] for row in below if row.extent > position and row.cells[position]]
            if name and values and not _HAS_DIGIT(name) and all(map(_HAS_DIGIT, values)):
                return True
        return False

    def starts_with_table(self, records: int) -> bool:
        """Whether the first records could be a header and rows of their own, and so no titles."""
        extents = {record.extent for record in self.records[:records]}
        return records > 1 and len(extents) == 1 and extents != {1}

    def follows_gap(self, at: int) -> bool:
        """Whether a blank row is above this record, in a file that has none below it."""
        gaps = [
            below.start > above.stop for above, below in zip(self.records, self.records[1:], strict=False)
        ]
        return gaps[at - 1] and not any(gaps[at : at + 1])


def find_layout(
    head: str,
    *,
    delimiter: str | None,
    skip_lines: int | None,
    has_header: bool,
    trim: bool,
    expected: Sequence[str],
) -> Layout:
    """`expected` are the names that a schema or a table has. Raises where the file is ambiguous."""
    lines = split_lines(head if head.endswith(("\n", "\r")) else head + "\n")
    if (skipped := skip_lines or 0) >= len(lines) and head:
        raise StreamerError(f"--skip-lines {skipped} skips all of it")
    for at in sorted({0, skipped}):
        if hint := re.fullmatch(r'"?sep=([^"])"?[,;\t|]*\s*', "".join(lines[at : at + 1]), re.IGNORECASE):
            delimiter, skipped = delimiter or hint[1], max(skipped, at + 1)
    while skipped < len(lines) and not lines[skipped].strip(f" \r\n{delimiter or SEPARATORS}"):
        skipped += 1
    sample = _sample(lines[skipped:])
    if sample and "\0" in sample[0]:
        raise StreamerError("its first line holds NUL bytes; if it is UTF-16, say so with --encoding")
    readings = [_Reading(sample, Dialect(separator, trim)) for separator in delimiter or SEPARATORS]
    if has_header and sample and all(reading.first_broken == 0 for reading in readings):
        raise _open_quote(skipped)
    if not (readings := [reading for reading in readings if reading.records]):
        return Layout(Dialect(delimiter or ",", trim), [], skipped)

    finds_titles = has_header and skip_lines is None
    reading, at = _by_names(readings, expected, finds_titles) or _by_shape(readings, finds_titles, skipped)
    header = reading.records[at]
    if has_header and reading.first_broken < header.start:
        raise _open_quote(skipped + reading.first_broken)
    width = header.extent
    if below := [
        row.extent for row in reading.records[at + 1 :]
    ]:  # A column with no name counts if it is used.
        width = max(width, min(len(header.cells), max(below)))
    if width > MAX_COLUMNS:
        raise StreamerError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    if not has_header:
        return Layout(reading.dialect, list(expected) or distinct([""] * width), skipped)
    titles = sum(bool(line.strip(f" \r\n{SEPARATORS}")) for line in sample[: header.start])
    return Layout(reading.dialect, distinct(header.cells[:width]), skipped + header.stop, titles)


def continues_rows(layout: Layout, last_row: str, head: str, is_same_writer: bool) -> bool:
    """Whether a file has no header, and goes on with the rows of one that had this layout and last row."""
    reading = _Reading(_sample(split_lines(head)), layout.dialect)
    names = set(map(loosely, layout.names))
    records = reading.records[: layout.lines + 1]
    if not records or any(2 * len(names & set(map(loosely, own.cells))) >= len(names) for own in records):
        return False
    # Its very first line may be the rest of a row that the truncation cut.
    fitting = [record for record in reading.records[:2] if len(record.cells) == len(layout.names)]
    if not fitting:
        return False
    had_values = any(
        _HAS_DIGIT(cell) for own in _Reading([last_row + "\n"], layout.dialect).records for cell in own.cells
    )
    cells = fitting[0].cells
    return any(map(_IS_VALUE, cells)) or (is_same_writer and had_values == any(map(_HAS_DIGIT, cells)))


def _open_quote(index: int) -> StreamerError:
    return StreamerError(f"a quote on line {index + 1} is not properly closed; mend it, or use --skip-lines")


def _sample(lines: list[str]) -> list[str]:
    size = 0
    for count, line in enumerate(lines[:_SAMPLE_LINES], 1):
        if (size := size + len(line)) >= _SAMPLE_CHARACTERS:
            return lines[:count]
    return lines[:_SAMPLE_LINES]


def _by_names(
    readings: list[_Reading], expected: Sequence[str], finds_titles: bool
) -> tuple[_Reading, int] | None:
    """The first record that has the most of the expected names, if that is over half of them."""
    wanted = set(map(loosely, expected))
    best, found = (len(wanted) // 2, 1, 0), None
    for reading in readings if wanted else ():
        for at, record in enumerate(reading.records[: _MAX_TITLE_RECORDS if finds_titles else 1]):
            score = len(wanted.intersection(map(loosely, record.cells))), -record.start, len(record.cells)
            if score > best:
                best, found = score, (reading, at)
    return found


def _by_shape(readings: list[_Reading], finds_titles: bool, skipped: int) -> tuple[_Reading, int]:
    choices = [(reading, reading.under_titles() if finds_titles else 0) for reading in readings]
    plain = [(reading, 0) for reading in readings if len(reading.records[0].cells) > 1]
    choices = [(reading, at) for reading, at in choices if reading.fits(at)] or plain or [(readings[0], 0)]
    choices.sort(key=lambda choice: choice[0].score(choice[1]), reverse=True)
    reading, at = choices[0]
    for other, other_at in choices[1:2]:
        if other.score(other_at) == reading.score(at):
            both = f"{reading.dialect.separator!r} or {other.dialect.separator!r}"
            raise StreamerError(f"its separator could be {both}; choose with --delimiter")

    if at:
        is_alone = all(record.extent == 1 for record in reading.records[:at])
        has_values = any(map(_IS_VALUE, reading.records[at].cells))
        is_sure = reading.looks_like_names(at) or (is_alone and reading.follows_gap(at) and not has_values)
        is_sure = is_sure and not any(other.starts_with_table(at) for other in readings)
    else:  # A title can be as wide as the table, and so can a row of headings over groups of columns.
        has_rows = finds_titles and len(reading.records) > 2
        is_sparse = 2 * reading.records[0].cells.count("") > len(reading.records[0].cells)
        is_sure = not (has_rows and (reading.follows_gap(1) or is_sparse) and reading.looks_like_names(1))
    if not is_sure:
        first, other_line = skipped + reading.records[0].start, skipped + reading.records[at or 1].start
        raise StreamerError(
            f"its header could be line {first + 1} or line {other_line + 1}; "
            f"choose with --skip-lines {first} or --skip-lines {other_line}"
        )
    return reading, at
