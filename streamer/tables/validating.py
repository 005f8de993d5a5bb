"""Choosing between the kernel and its twin, in the process that parses."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from streamer.engine.records import Lines, Parsed
from streamer.kernel import kernel_in_use
from streamer.tables.encoders import Columns, TextColumns
from streamer.tables.parser import CsvParser, Rows, Validator

if TYPE_CHECKING:
    from streamer.tables.inference import Profile


def columns_of(values: list[list[str]]) -> Columns:
    if kernel_in_use() == "python":
        return TextColumns(values)
    from streamer.tables.compiled import grid_columns

    return grid_columns(values)


class ProfilingParser(NamedTuple):
    plain: "CsvParser[list[Profile]]"

    def likely_end(self, data: bytes) -> int:
        return self.plain.likely_end(data)

    def footer_lines(self, tail: bytes, head: Callable[[], tuple[str, bool]]) -> int:
        return self.plain.footer_lines(tail, head)

    def parse(self, lines: Lines, is_last: bool) -> "Parsed[list[Profile]]":
        if kernel_in_use() == "python":
            return self.plain.parse(lines, is_last)
        from streamer.tables.compiled import parse_profiles

        return parse_profiles(self.plain, lines, is_last)


class ValidatingParser(NamedTuple):
    plain: CsvParser[Rows]
    validator: Validator

    def likely_end(self, data: bytes) -> int:
        return self.plain.likely_end(data)

    def footer_lines(self, tail: bytes, head: Callable[[], tuple[str, bool]]) -> int:
        return self.plain.footer_lines(tail, head)

    def parse(self, lines: Lines, is_last: bool) -> Parsed[Rows]:
        if kernel_in_use() == "python":
            return self.plain.parse(lines, is_last)
        from streamer.tables.compiled import CompiledCsvParser

        return CompiledCsvParser(*self).parse(lines, is_last)
