"""Rows grouped by a column, as the engine sees them: each is a line with its id, a tab and the row, both as JSON."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain

from xxhash import xxh64_intdigest

from streamer.engine.records import Grouped, Keyed, Lines
from streamer.tables.encoders import Columns, JsonArrays, JsonObjects, LineEncoder, T, Template, split_rows
from streamer.tables.values import identity


class WithId(LineEncoder, frozen=True):
    rows: JsonObjects
    column: int
    is_number: bool

    def arranged(self, columns: list[T]) -> list[T]:
        return [columns[self.column], *columns]

    def template(self) -> Template:
        (first, *others), after, bare, *_ = self.rows.template()
        return Template((b"", b"\t" + first, *others), after, (bare[self.column], *bare))

    def render(self, columns: Sequence[list[str]]) -> bytes:
        return self._joined(columns[0], self.rows.render(columns[1:]))

    def encode(self, columns: Columns) -> bytes:
        if not self.is_number:
            return columns.lines(self)
        ids = [value and identity("number", value) for value in columns.column(self.column)]
        return self._joined(ids, self.rows.encode(columns))

    def _joined(self, values: list[str], rows: bytes) -> bytes:
        ids = split_rows(JsonArrays((self.rows.bare[self.column],)).render([values]))
        return b"".join([b"%b\t%b" % (id[1:-3], row) for id, row in zip(ids, split_rows(rows), strict=True)])


class RowGroupFormat:
    def find_keys(self, lines: Lines) -> Keyed:
        keys = array("Q", [xxh64_intdigest(line[: line.find(9)]) for line in split_rows(lines.data)])
        return Keyed(len(keys), array("I", range(len(keys))), keys, [])

    def gather(self, lines: Lines) -> Grouped:
        return self.group(lines, False)

    def group(self, lines: Lines, final: bool) -> Grouped:
        raw = split_rows(lines.data)
        groups: dict[bytes, list[int]] = defaultdict(list)
        for index, line in enumerate(raw):
            groups[line[: line.find(9)]].append(index)
        outputs = [
            b'{"id":%b,"rows":[%b]}\n'
            % (id, b"".join(map(raw.__getitem__, own))[len(id) + 1 : -1].replace(b"\n%b\t" % id, b","))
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
