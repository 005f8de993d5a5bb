"""A worker's first step on a chunk: from its lines to records, and then to a format's result."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from streamer.engine.records import Extract, Lines, Reject


class _Result(Protocol):
    @property
    def lines(self) -> int: ...

    @property
    def rejects(self) -> list[Reject]: ...


R = TypeVar("R", bound=_Result)


class Scanned(NamedTuple, Generic[R]):
    result: R
    lines: int  # in the chunk
    rejects: list[Reject]  # of both steps
    records: Lines | None = None  # if they were asked for, and are not the chunk's own lines


def scan(
    extract: Extract | None,
    lines: Lines,
    process: Callable[[Lines], R],
    returns_records: bool = False,
    keeps_text: bool = True,
) -> Scanned[R]:
    if not (extracted := extract and extract(lines, keeps_text)):
        result = process(lines)
        return Scanned(result, result.lines, result.rejects)
    result = process(extracted.records)
    rejects = sorted(extracted.rejects + result.rejects)
    return Scanned(result, extracted.lines, rejects, extracted.records if returns_records else None)
