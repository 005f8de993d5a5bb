"""The same records as a `LogExtract` makes, with the kernel reading the ordinary lines."""

from array import array
from collections.abc import Callable

from streamer.engine.records import Extracted, Lines
from streamer.logs._kernel import Reader
from streamer.logs.plans import Planner


def extract(
    planner: Planner, is_wrapped: bool, keeps_text: bool, plain: Callable[[Lines], Extracted], lines: Lines
) -> Extracted:
    is_ordinary = isinstance(lines.places, range) and lines.is_utf8
    if not (
        found := is_ordinary and Reader(planner, is_wrapped, keeps_text).read(lines.data, lines.places[0])
    ):
        return plain(lines)
    data, places, count, odd = found
    if not odd:
        return Extracted(Lines(data, places), count, [])
    gaps = {place: (offset, before) for place, offset, before, _ in odd}
    others, _, rejects = plain(Lines(b"".join([own[3] for own in odd]), list(gaps)))
    parts, merged, done, view = list[bytes | memoryview](), array("Q"), (0, 0), memoryview(data)
    for record, place in zip(others.data.splitlines(keepends=True), others.places, strict=True):
        if (gap := gaps[place]) > done:
            parts.append(view[done[0] : gap[0]])
            merged += places[done[1] : gap[1]]
            done = gap
        parts.append(record)
        merged.append(place)
    return Extracted(Lines(b"".join([*parts, view[done[0] :]]), merged + places[done[1] :]), count, rejects)
