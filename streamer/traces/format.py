"""Span lines as the engine sees them."""

from array import array
from itertools import accumulate, chain
from operator import itemgetter

from xxhash import xxh64_intdigest

from streamer.engine.records import ENTRY_WIDTH, SIZE, Grouped, Keyed, Lines, Reject, reject_text
from streamer.traces.spans import read_spans
from streamer.traces.trees import build

_line_index = itemgetter(-1)


class TraceFormat:
    def find_keys(self, lines: Lines) -> Keyed:
        traces, rejects = read_spans(lines)
        count = len(lines.data.splitlines())
        keys = [-1] * count
        for trace, spans in traces.items():
            key = xxh64_intdigest(trace.encode())
            for span in spans:
                keys[span[-1]] = key
        good = array("I", [index for index, key in enumerate(keys) if key >= 0])
        return Keyed(count, good, array("Q", map(keys.__getitem__, good)), rejects)

    def group(self, lines: Lines, final: bool) -> Grouped:
        traces, rejects = read_spans(lines)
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
