"""Rows grouped by a column, as the engine sees them.

A valid row becomes a line of four fields with tabs between: its place, the start of its text (for a
reject), its id, and the row. The last three are JSON.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate, chain

import msgspec
from xxhash import xxh64_intdigest

from streamer.engine.records import EXCERPT_BYTES, Grouped, Keyed, Lines, Reject
from streamer.tables.cells import RecordText
from streamer.tables.encoders import Columns, JsonArrays, JsonObjects, split_rows
from streamer.tables.values import identity


class WithId(msgspec.Struct, frozen=True):
    """A RowEncoder that puts before each row its value in one column, as JSON, and a tab."""

    rows: JsonObjects
    column: int
    is_number: bool

    def encode(self, columns: Columns) -> bytes:
        values = columns.column(self.column)
        if self.is_number:
            values = [value and identity("number", value) for value in values]
        ids = split_rows(JsonArrays((self.rows.bare[self.column],)).render([values]))
        rows = split_rows(self.rows.encode(columns))
        return b"".join([b"%b\t%b" % (id[1:-3], row) for id, row in zip(ids, rows, strict=True)])

    def select(self, data: bytes, is_kept: Sequence[int]) -> bytes:
        return self.rows.select(data, is_kept)

    def identities(self, columns: Columns, data: bytes) -> list[bytes]:
        return split_rows(data)

    def sample(self, data: bytes, most: int, from_end: bool = False) -> list[bytes]:
        return self.rows.sample(data, most, from_end)

    def decode(self, row: bytes) -> list[str | None]:
        return self.rows.decode(row.partition(b"\t")[2])


def keyed_rows(lines: Lines, stops: dict[int, int], starts: Sequence[int], data: bytes) -> bytes:
    """Completes the lines that `WithId` made of the records at `starts`."""
    text, keyed = RecordText(lines, stops), []
    for start, row in zip(starts, split_rows(data), strict=True):
        record = text.reject(start, "too_long", "")
        shown = msgspec.json.encode(record.text)
        if len(shown) > EXCERPT_BYTES - 32:  # It must outlast the engine's own cut.
            shown = msgspec.json.encode(record.text[: EXCERPT_BYTES // 7])
        keyed.append(b"%d\t%b\t%b" % (record.place, shown, row))
    return b"".join(keyed)


def as_read(reject: Reject) -> Reject:
    """From the reject of such a line to that of its row."""
    place, text = reject.text.split("\t")[:2]
    return reject._replace(place=int(place), text=msgspec.json.decode(text, type=str))


class RowGroupFormat:
    def find_keys(self, lines: Lines) -> Keyed:
        keys = array("Q", [xxh64_intdigest(line.split(b"\t")[2]) for line in split_rows(lines.data)])
        return Keyed(len(keys), array("I", range(len(keys))), keys, [])

    def gather(self, lines: Lines) -> Grouped:
        return self.group(lines, False)

    def group(self, lines: Lines, final: bool) -> Grouped:
        raw, rows = split_rows(lines.data), []
        groups: dict[bytes, list[int]] = {}
        for index, line in enumerate(raw):
            _, _, id, row = line.split(b"\t")
            groups.setdefault(id, []).append(index)
            rows.append(row[:-1])
        outputs = [
            b'{"id":%b,"rows":[%b]}\n' % (id, b",".join(map(rows.__getitem__, own)))
            for id, own in groups.items()
        ]
        entries = (
            (xxh64_intdigest(id), len(out), len(own), 1)
            for (id, own), out in zip(groups.items(), outputs, strict=True)
        )
        return Grouped(
            entries=array("Q", chain.from_iterable(entries)),
            output=b"".join(outputs),
            output_bounds=array("Q", accumulate(map(len, outputs), initial=0)),
            line_bounds=array("Q", accumulate(map(len, raw), initial=0)),
            members=array("I", chain.from_iterable(groups.values())),
            member_bounds=array("I", accumulate(map(len, groups.values()), initial=0)),
            rejects=[],
        )
