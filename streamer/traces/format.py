"""Span lines as the engine sees them."""

from array import array
from datetime import UTC, datetime, timedelta
from itertools import accumulate, chain
from operator import itemgetter
from typing import NamedTuple

from xxhash import xxh64_intdigest

from streamer.engine.records import ENTRY_WIDTH, SIZE, Grouped, Keyed, Lines, Reject, Timed, reject_text
from streamer.traces.spans import Read, Span, read_spans
from streamer.traces.trees import build

_line_index = itemgetter(-1)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def _keyed(read: Read, lines: Lines) -> tuple[Keyed, list[Span]]:
    """With the spans in line order."""
    traces, rejects = read(lines)
    keys = [0] * len(lines.data.splitlines())
    for trace, own in traces.items():
        key = xxh64_intdigest(trace.encode())
        for span in own:
            keys[span[-1]] = key
    spans = sorted(chain.from_iterable(traces.values()), key=_line_index)
    good = array("I", map(_line_index, spans))
    return Keyed(len(keys), good, array("Q", map(keys.__getitem__, good)), rejects), spans


class TraceFormat(NamedTuple):
    read: Read = read_spans

    def find_keys(self, lines: Lines) -> Keyed:
        return _keyed(self.read, lines)[0]

    def find_times(self, lines: Lines) -> Timed:
        keyed, spans = _keyed(self.read, lines)
        ends = array("q", [(span[1] - _EPOCH) // _MICROSECOND for span in spans])
        return Timed(keyed, ends, bytes([span[3].lower() == "null" for span in spans]))

    def group(self, lines: Lines, final: bool) -> Grouped:
        traces, rejects = self.read(lines)
        raw, places = lines.data.splitlines(keepends=True), lines.places
        members = array("I", map(_line_index, chain.from_iterable(traces.values())))
        entries: list[int] = []
        outputs = []
        for trace, spans in traces.items():
            output, depth, losses = build(trace, spans)
            if losses and not final:
                entries += xxh64_intdigest(trace.encode()), 0, 0, 0
                continue
            entries += xxh64_intdigest(trace.encode()), len(output), len(spans) - len(losses), depth
            outputs.append(output)
            for line, reason, message, rival in losses:
                rival_place = None if rival is None else places[rival]
                rejects.append(
                    Reject(places[line], reason, message, reject_text(raw[line]), rival=rival_place)
                )
        return Grouped(
            entries=array("Q", entries),
            output=b"".join(outputs),
            output_bounds=array("Q", accumulate(entries[SIZE::ENTRY_WIDTH], initial=0)),
            line_bounds=array("Q", accumulate(map(len, raw), initial=0)),
            members=members,
            member_bounds=array("I", accumulate(map(len, traces.values()), initial=0)),
            rejects=sorted(rejects),
        )
