"""Reads back a rejects file, which lists the input records that a job refused.

It is JSON Lines, or else CSV that a user can mend and load again. There a row has the line's number, the reason and the
message, and then the cells of the refused row.
"""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from streamer.engine.counting.rejects import RejectRecord
from streamer.engine.records import MAX_RECORD_BYTES
from streamer.outputs.rejects import starts_like_csv_rejects
from streamer.results.blocks import Block, OutputFile, json_text, lines_with, map_blocks, reading_lines
from streamer.results.output import PageSlice, page_of
from streamer.tables.encoding.mending import mended_separator, unguarded

_reasons = re.compile(rb',"reason":"(\w+)"').findall
_decode = msgspec.json.Decoder(RejectRecord).decode


class RejectPage(NamedTuple):
    rejects: list[RejectRecord]
    total: int  # how many rejects match, on all pages
    reasons: dict[str, int]  # how many have each reason, in the whole file


class Rejects:
    """A rejects file. `encoding` is the job's, in which a CSV rejects file is written too."""

    def __init__(self, file: OutputFile, encoding: str = "utf-8") -> None:
        self.file = file
        self.is_csv = starts_like_csv_rejects(file.head())
        self.is_gzip = file.read(0, 2) == b"\x1f\x8b"
        self._encoding = encoding

    def page(self, reason: str, search: str, offset: int, size: int) -> RejectPage:
        """Returns a page of the rejects that have this reason, and `search` in some value. Either may be empty."""
        reason_counts = Counter[str]()

        def scan(data: bytes) -> tuple[Counter[bytes], list[bytes]]:
            return Counter(_reasons(data)), _matching_lines(data, reason, search)

        def slices() -> Iterator[PageSlice]:
            for block_counts, lines in map_blocks(scan, self._blocks()):
                reason_counts.update({name.decode(): count for name, count in block_counts.items()})
                yield PageSlice.of(lines, _decode)

        with reading_lines(self.file.name):
            rejects, total = page_of(slices(), offset, size)
        return RejectPage(rejects, total, dict(sorted(reason_counts.items())))

    def lines(self, reason: str, search: str) -> Iterator[bytes]:
        """Yields all the rejects that `page` would match, as blocks of JSON Lines."""
        for block in self._blocks():
            yield b"\n".join([*_matching_lines(block.read(), reason, search), b""])

    def stored_bytes(self) -> Iterator[bytes]:
        offset = 0
        while block := self.file.read(offset, 1 << 20):
            yield block
            offset += len(block)

    def _blocks(self) -> Iterator[Block]:
        return self._blocks_from_csv() if self.is_csv else self.file.blocks(1 << 20)

    def _blocks_from_csv(self) -> Iterator[Block]:
        """Converts the rows to JSON Lines, so that both forms are searched alike."""
        csv.field_size_limit(MAX_RECORD_BYTES)
        stored = self.file.stored.as_file()
        content = gzip.GzipFile(fileobj=stored) if self.is_gzip else stored
        with stored, io.TextIOWrapper(content, self._encoding, errors="replace", newline="") as text:
            header = text.readline().lstrip("\ufeff")
            separator = mended_separator(header) or ","  # The header shows which one the file uses.
            # `unguarded` removes the apostrophe that keeps a spreadsheet from running a cell as a formula.
            rows = (list(map(unguarded, row)) for row in csv.reader(text, delimiter=separator))
            while batch := list(islice(rows, 1000)):
                records = [
                    RejectRecord(
                        source="", line=int(line), reason=reason, message=message, text=separator.join(cells)
                    )
                    for line, reason, message, *cells in batch
                ]
                yield Block.of(self.file.name, msgspec.json.Encoder().encode_lines(records))


def _matching_lines(data: bytes, reason: str, search: str) -> list[bytes]:
    if reason:
        data = lines_with(data, b',"reason":"%b"' % json_text(reason))
    lines = lines_with(data, json_text(search), ignores_case=True).split(b"\n")[:-1]
    if not search:
        return lines
    lowered = search.lower()  # The text may have matched only a JSON key, so the values are checked.
    return [line for line in lines if _has_in_values(_decode(line), lowered)]


def _has_in_values(reject: RejectRecord, lowered_search: str) -> bool:
    return any(lowered_search in str(value or "").lower() for value in msgspec.structs.astuple(reject))
