"""Which lines make one record, and where a log can be cut without parting them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamer.engine.lines import last_line_end
from streamer.engine.records import FOLD
from streamer.logs.envelopes import ENVELOPES, Wrapped, joined
from streamer.logs.text import has_time, is_stack_line, starts_record

Record = tuple[int, Wrapped, bytes]  # its place, its content, and its lines as they were, folded
_COLOURS = re.compile(rb"\x1b\[[0-9;]*[mK]")
opens_document = re.compile(rb'(?:\[\s*){0,2}[\[{]\s*$|\[?\{\s*"[^\n]*[\[{]\s*$|\[\s*\{.*\},\s*$').match


def without_colours(text: bytes) -> bytes:
    return _COLOURS.sub(b"", text) if b"\x1b" in text else text


class Framing(NamedTuple):
    envelope: str | None = None
    has_stack_traces: bool = False
    is_indented: bool = False  # JSON

    @property
    def is_plain(self) -> bool:
        """Whether each line is a record, with nothing around it."""
        return not any(self)

    def records(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Record]:
        records = (
            joined(ENVELOPES[self.envelope], lines)
            if self.envelope
            else ((place, Wrapped(raw), raw) for place, raw in lines)
        )
        if not (self.has_stack_traces or self.is_indented):
            yield from records
            return
        group: list[Record] = []
        for record in records:
            line = record[1]
            line.text = without_colours(line.text)
            if group and (
                line.stream != group[0][1].stream
                or not self._continues(group[0][1].text, group[-1][1].text, line.text)
            ):
                yield _folded(group)
                group = []
            group.append(record)
        if group:
            yield _folded(group)

    def whole_size(self, data: bytes, is_quiet: bool) -> int:
        """How much of these lines no later line can add to. If `is_quiet`, no stack trace is waited for."""
        stop = len(data)
        while stop:
            if (before_pieces := self._before_pieces(data, stop)) < stop:
                stop, is_quiet = before_pieces, False
            elif self._may_cut(data, stop, is_quiet):
                break
            else:
                stop = _line_start(data, stop)
                while stop and not self._may_cut(data, stop, False):
                    stop = _line_start(data, stop)
        return stop

    def _continues(self, first: bytes, last: bytes, line: bytes) -> bool:
        if self.is_indented:
            is_closed = last[:1] in b"]}" and last.rstrip().endswith(b"]" if first.startswith(b"[") else b"}")
            return bool(opens_document(first)) and not (is_closed or _starts_document(last, line))
        return not starts_record(line) and (is_stack_line(line) or has_time(first))

    def _may_cut(self, data: bytes, at: int, is_quiet: bool) -> bool:
        if not (self.has_stack_traces or self.is_indented):
            return True
        above = self._content(data[_line_start(data, at) : at])
        if at == len(data):
            is_open = self.is_indented and (
                above.text[:1].isspace() or above.text.rstrip().endswith((b",", b"[", b"{"))
            )
            return is_quiet and not is_open
        end = data.find(b"\n", at)
        line = self._content(data[at : end if end >= 0 else None])
        if not line.is_whole:  # What it starts with may not be all there.
            return False
        return _starts_document(above.text, line.text) if self.is_indented else starts_record(line.text)

    def _content(self, raw: bytes) -> Wrapped:
        raw = raw.partition(b"\r")[0].rstrip(b"\n")
        line = (self.envelope and ENVELOPES[self.envelope].unwrap(raw)) or Wrapped(raw)
        line.text = without_colours(line.text)
        return line

    def _before_pieces(self, data: bytes, stop: int) -> int:
        """`stop`, or else where a line starts whose pieces go on past that."""
        if not self.envelope or ENVELOPES[self.envelope].piece_mark(data, stop) < 0:
            return stop
        unfinished: dict[object, int] = {}
        at = whole = 0
        for raw in data[:stop].splitlines(keepends=True):
            line = self._content(raw)
            if line.is_whole:
                unfinished.pop(line.stream, None)
            else:
                unfinished.setdefault(line.stream, at)
            at += len(raw)
            whole = whole if unfinished else at
        return whole


def _starts_document(above: bytes, line: bytes) -> bool:
    return line.startswith((b"{", b"[")) and not above.rstrip().endswith((b",", b"[", b":"))


def _line_start(data: bytes, stop: int) -> int:
    """Of the line that ends at `stop`."""
    return last_line_end(data, stop - 1 - data.endswith(b"\r\n", 0, stop))


def _folded(group: list[Record]) -> Record:
    place, first, raw = group[0]
    if len(group) > 1:
        first.text, raw = b"\n".join(line.text for _, line, _ in group), FOLD.join(raw for _, _, raw in group)
    return place, first, raw
