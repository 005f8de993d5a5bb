"""Rows grouped by a column, as the engine sees them.

A valid row becomes a line of four fields with tabs between: its place, the start of its text (for a
reject), its id, and the row. The last three are JSON.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate, chain, compress

import msgspec
from xxhash import xxh64_intdigest

from streamer.engine.records import EXCERPT_BYTES, Grouped, Keyed, Lines, Reject
from streamer.tables.cells import RecordText
from streamer.tables.encoders import split_rows
from streamer.tables.parser import Rows
from streamer.tables.values import identity

_decode_row = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def keyed_rows(lines: Lines, rows: Rows, is_due: Sequence[int], column: str, is_number: bool) -> bytes:
    text, keyed = RecordText(lines, rows.stops), []
    for start, row in compress(zip(rows.starts, split_rows(rows.data), strict=True), is_due):
        id = bytes(_decode_row(row)[column])
        if is_number and id != b"null":
            id = identity("number", id.decode()).encode()
        record = text.reject(start, "too_long", "")
        shown = msgspec.json.encode(record.text)
        if len(shown) > EXCERPT_BYTES - 32:  # It must outlast the engine's own cut.
            shown = msgspec.json.encode(record.text[: EXCERPT_BYTES // 7])
        keyed.append(b"%d\t%b\t%b\t%b" % (record.place, shown, id, row))
    return b"".join(keyed)


def as_read(reject: Reject) -> Reject:
    """From the reject of such a line to that of its row."""
    place, text = reject.text.split("\t")[:2]
    return reject._replace(place=int(place), text=msgspec.json.decode(text, type=str))


class RowGroupFormat:
    def find_keys(self, lines: Lines) -> Keyed:
        keys = array("Q", [xxh64_intdigest(line.split(b"\t")[2]) for line in split_rows(lines.data)])
        return Keyed(len(keys), array("I", range(len(keys))), keys, [])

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
