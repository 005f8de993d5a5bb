"""What one chunk of a log leaves for the next, and how long that may wait."""

import math
from typing import NamedTuple

import msgspec


class CarriedLine(msgspec.Struct, array_like=True):
    """It is part of the daemon's state format."""

    raw: bytes
    back: int  # how many lines before the next chunk it was
    place: int
    seen: float = 0  # when it was read, by the daemon's clock


class Carry(msgspec.Struct, omit_defaults=True):
    """What a chunk needs of those before it. It is part of the daemon's state format."""

    lines: list[CarriedLine] = []
    above: bytes = b""  # as in Clock
    repeated: float = 0


class Patience(NamedTuple):
    """For a followed log. Times are by the daemon's clock."""

    now: float = 0
    closes_before: float = -math.inf  # A record whose last line was seen before this gets no stack trace.
    is_idle: bool = False  # Lines that show no id yet are read all the same.
