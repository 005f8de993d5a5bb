"""The workers' share of following: lines grouped by id, with what tells when a group is due."""

import sys
from array import array
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from streamer.engine.records import Lines, Reject

if TYPE_CHECKING:
    from streamer.engine.protocols import TimedFormat

_RECENT_LINES = 128


class Fragment(msgspec.Struct, array_like=True, gc=False):
    """The records that one id has in one piece of input. It is part of the daemon's state format."""

    key: int
    last_end: int  # microseconds since 1970
    has_root: bool
    data: bytes
    places: bytes

    def first_place(self) -> int:
        return int.from_bytes(self.places[:8], sys.byteorder)


class Fragments(NamedTuple):
    encoded: bytes  # a list of Fragment, as MessagePack, which builds them without Python
    good: int
    recent_ends: list[int]
    lines: int
    rejects: list[Reject]


decode_fragments = msgspec.msgpack.Decoder(list[Fragment]).decode


def find_fragments(format: "TimedFormat", lines: Lines) -> Fragments:
    (count, good, keys, rejects), ends, roots = format.find_times(lines)
    groups: dict[int, list[int]] = {}
    for at, key in enumerate(keys):
        if members := groups.get(key):
            members.append(at)
        else:
            groups[key] = [at]
    texts = list(map(lines.data.splitlines(keepends=True).__getitem__, good))
    places = list(map(lines.places.__getitem__, good))
    fragments = [
        Fragment(
            key,
            max(map(ends.__getitem__, members)),
            any(map(roots.__getitem__, members)),
            b"".join(map(texts.__getitem__, members)),
            array("Q", map(places.__getitem__, members)).tobytes(),
        )
        for key, members in groups.items()
    ]
    return Fragments(
        msgspec.msgpack.encode(fragments), len(good), ends[-_RECENT_LINES:].tolist(), count, rejects
    )


def lines_of(fragments: list[Fragment]) -> Lines:
    return Lines(b"".join([f.data for f in fragments]), array("Q", b"".join([f.places for f in fragments])))
