"""Span records as the engine sees them, in plain Python."""

from array import array
from itertools import accumulate, chain
from operator import attrgetter

from xxhash import xxh64_intdigest

from streamer.engine.records import (
    ENTRY_WIDTH,
    SIZE,
    Grouped,
    Keyed,
    Lines,
    Reject,
    Timed,
    original,
    reject_text,
)
from streamer.traces.linked import LinkedSpans
from streamer.traces.spans import NO_CALLER, Span, read_spans
from streamer.traces.times import microseconds
from streamer.traces.trees import build

_line_index = attrgetter("line")


def _keyed(lines: Lines) -> tuple[Keyed, list[Span]]:
    """With the spans in line order."""
    traces, rejects = read_spans(lines)
    keys = [0] * len(lines.data.splitlines())
    for trace, own in traces.items():
        key = xxh64_intdigest(trace.encode())
        for span in own:
            keys[span.line] = key
    spans = sorted(chain.from_iterable(traces.values()), key=_line_index)
    good = array("I", map(_line_index, spans))
    return Keyed(len(keys), good, array("Q", map(keys.__getitem__, good)), rejects), spans


class TraceFormat:
    def find_keys(self, lines: Lines) -> Keyed:
        return _keyed(lines)[0]

    def find_times(self, lines: Lines) -> Timed:
        keyed, spans = _keyed(lines)
        ends = array("q", [microseconds(span.ended) for span in spans])
        return Timed(keyed, ends, bytes([span.caller.lower() == NO_CALLER for span in spans]))

    def group(self, lines: Lines, final: bool, linked: LinkedSpans | None = None) -> Grouped:
        """With `final`, it can also add the spans of every tree to `linked`."""
        traces, rejects = read_spans(lines)
        raw, places = lines.data.splitlines(keepends=True), lines.places
        members = array("I", map(_line_index, chain.from_iterable(traces.values())))
        entries: list[int] = []
        outputs = []
        for trace, spans in traces.items():
            output, depth, losses = build(trace, spans, linked)
            if losses and not final:
                entries += xxh64_intdigest(trace.encode()), 0, 0, 0
                continue
            entries += xxh64_intdigest(trace.encode()), len(output), len(spans) - len(losses), depth
            outputs.append(output)
            for line, reason, message, rival in losses:
                rival_place = None if rival is None else places[rival]
                rejects.append(
                    Reject(places[line], reason, message, reject_text(original(raw[line])), rival=rival_place)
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
