"""The workers' share of partitioning: sorting records into buckets by one byte of their keys."""

import sys
from array import array
from collections.abc import Set
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from streamer.engine.index import new_index
from streamer.engine.records import (
    MAX_GROUP_BYTES,
    MAX_GROUP_RECORDS,
    Grouped,
    Lines,
    Reject,
    excerpt,
    original,
)
from streamer.engine.sorting import by_key, picked, taken

if TYPE_CHECKING:
    from streamer.engine.protocols import GroupFormat

FAN_OUT = 256
TOP = -1  # the level above 0, which divides between machines


class Block(NamedTuple):
    """Records as two columns: their text, if any, and a 64-bit number for each."""

    text: bytes
    numbers: bytes

    @property
    def size(self) -> int:
        return len(self.text) + len(self.numbers)

    @property
    def lines(self) -> Lines:
        return Lines(self.text, array("Q", self.numbers))


class Buckets(NamedTuple):
    """Both columns of a block, for each bucket."""

    texts: list[bytes]
    numbers: list[bytes]
    some_keys: set[int]  # two of its keys, if it has that many

    @property
    def size(self) -> int:
        return sum(map(len, self.texts)) + sum(map(len, self.numbers))


class BucketedLines(NamedTuple):
    buckets: Buckets
    lines: int
    rejects: list[Reject]


def bucket_lines(
    format: "GroupFormat", level: int, wanted: Set[int] | None, fan_out: int, lines: Lines
) -> BucketedLines:
    """Buckets the good lines, or only those with `wanted` keys. A line's number is its place.

    A larger `fan_out` is for the TOP level alone, and is a power of two.
    """
    count, good, keys, rejects = format.find_keys(lines)
    if wanted is not None:
        chosen = list(map(wanted.__contains__, keys))
        good, keys = array("I", compress(good, chosen)), array("Q", compress(keys, chosen))
    digits = array(
        "Q", list(_digits(keys, level)) if fan_out == FAN_OUT else [key * fan_out >> 64 for key in keys]
    )
    members, bounds = by_key(digits)
    texts, places = [b""] * fan_out, [b""] * fan_out
    for first, text, own in zip(bounds, *picked(lines, taken(good, members), bounds), strict=False):
        digit = digits[members[first]]
        texts[digit], places[digit] = text, own
    return BucketedLines(Buckets(texts, places, _two_of(keys)), count, rejects)


def bucket_keys(keys: "array[int]", level: int) -> Buckets:
    """Buckets bare keys."""
    buckets = [array("Q") for _ in range(FAN_OUT)]
    for digit, key in zip(_digits(keys, level), keys, strict=True):
        buckets[digit].append(key)
    return Buckets([b""] * FAN_OUT, [bucket.tobytes() for bucket in buckets], _two_of(keys))


def repeated_keys(packed: bytes) -> list[int]:
    keys = array("Q", packed)
    return [keys[index] for index, _ in new_index().admit(keys, 0, 0)]


def reject_too_many(lines: Lines) -> Grouped:
    """Rejects some of the lines of a group that is past the limit."""
    message = f"more than {MAX_GROUP_RECORDS:,} records, or {MAX_GROUP_BYTES >> 20} MiB of them, have this id"
    records = zip(lines.places, lines.data.splitlines(), strict=True)
    rejects = [Reject(place, "too_long", message, excerpt(original(line))) for place, line in records]
    return Grouped(array("Q"), b"", array("Q", [0]), array("Q", [0]), array("I"), array("I", [0]), rejects)


def _digits(keys: "array[int]", level: int) -> bytes:
    level %= 8  # After the last byte there is one key left, and one more round finds that out.
    return keys.tobytes()[level if sys.byteorder == "little" else 7 - level :: 8]


def _two_of(keys: "array[int]") -> set[int]:
    other = next((key for key in keys if key != keys[0]), None)
    return set(keys[:1]) if other is None else {keys[0], other}
