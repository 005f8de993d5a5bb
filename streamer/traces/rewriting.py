"""Formats that turn each tree into another line of output."""

from array import array
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

import msgspec

from streamer.engine.protocols import TimedFormat
from streamer.engine.records import (
    DEPTH,
    ENTRY_WIDTH,
    SIZE,
    Grouped,
    Keyed,
    Lines,
    Reject,
    Timed,
    reject_text,
)


class Sourced(msgspec.Struct, array_like=True, gc=False):
    """A tree with the lines that it was made of, which become rejects if a sink refuses it."""

    tree: str
    depth: int
    places: list[int]
    lines: list[str]

    def rejects(self, message: str) -> list[Reject]:
        return [
            Reject(place, "refused", message, line)
            for place, line in zip(self.places, self.lines, strict=True)
        ]


class UnfitError(Exception):
    """Why a tree cannot be written in this form."""


_encode = msgspec.json.Encoder().encode
decode_sourced = msgspec.json.Decoder(Sourced).decode


def trees_of(sourced: Iterable[Sourced]) -> bytes:
    return "".join(f"{each.tree}\n" for each in sourced).encode()


class RewritingFormat(NamedTuple):
    """Puts each tree through `rewrite`, and with `keeps_sources` renders the result as a `Sourced`."""

    inner: TimedFormat
    rewrite: Callable[[bytes], bytes] = bytes
    keeps_sources: bool = False

    def find_keys(self, lines: Lines) -> Keyed:
        return self.inner.find_keys(lines)

    def find_times(self, lines: Lines) -> Timed:
        return self.inner.find_times(lines)

    def group(self, lines: Lines, final: bool) -> Grouped:
        grouped = self.inner.group(lines, final)
        entries, output, output_bounds, _, members, member_bounds, rejects = grouped
        raw, rejected = lines.data.splitlines(), {reject.place for reject in rejects}

        def sourced(index: int, tree: bytes) -> Sourced:
            own = members[member_bounds[index] : member_bounds[index + 1]]
            kept = [line for line in own if lines.places[line] not in rejected]
            places, texts = [lines.places[line] for line in kept], [reject_text(raw[line]) for line in kept]
            return Sourced(tree.decode(), entries[index * ENTRY_WIDTH + DEPTH], places, texts)

        outputs = []
        for index, entry in enumerate(range(0, len(entries), ENTRY_WIDTH)):
            if entries[entry + SIZE]:
                try:
                    line = self.rewrite(bytes(output[output_bounds[index] : output_bounds[index + 1] - 1]))
                except UnfitError as error:
                    rejects += sourced(index, b"").rejects(str(error)) if final else []
                    entries[entry + SIZE : entry + ENTRY_WIDTH] = array("Q", [0, 0, 0])
                    continue
                outputs.append((_encode(sourced(index, line)) if self.keeps_sources else line) + b"\n")
                entries[entry + SIZE] = len(outputs[-1])
        bounds = array("Q", accumulate(entries[SIZE::ENTRY_WIDTH], initial=0))
        return grouped._replace(output=b"".join(outputs), output_bounds=bounds)
