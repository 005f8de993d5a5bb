"""The same results as `TraceFormat`, with the kernel doing all that is ordinary."""

from collections.abc import Sequence

from xxhash import xxh64_intdigest

from streamer.engine.records import DEPTH, RECORDS, Grouped, Keyed, Lines, Reject, Timed
from streamer.traces._kernel import Scan
from streamer.traces.format import TraceFormat
from streamer.traces.linked import LinkedSpans
from streamer.traces.spans import read_spans


class CompiledTraceFormat(TraceFormat):
    def find_keys(self, lines: Lines) -> Keyed:
        scan, rejects = _scan(lines)
        return Keyed(len(scan.line_bounds) - 1, *scan.keys(), rejects)

    def find_times(self, lines: Lines) -> Timed:
        scan, rejects = _scan(lines)
        if not (times := scan.times()):
            return super().find_times(lines)
        return Timed(Keyed(len(scan.line_bounds) - 1, *scan.keys(), rejects), *times)

    def group(self, lines: Lines, final: bool, linked: LinkedSpans | None = None) -> Grouped:
        scan, rejects = _scan(lines)

        def build(indexes: Sequence[int], bounds: Sequence[int]) -> tuple[bytes, int, int]:
            first = len(linked.line) if linked else 0
            grouped = TraceFormat().group(_only(lines, indexes, bounds), final, linked)
            if linked:
                linked.line[first:] = [indexes[line] for line in linked.line[first:]]
            rejects.extend(grouped.rejects)
            return bytes(grouped.output), grouped.entries[RECORDS], grouped.entries[DEPTH]

        return Grouped(*scan.render(final, build, linked), sorted(rejects))


def _scan(lines: Lines) -> tuple[Scan, list[Reject]]:
    rejects: list[Reject] = []

    def read_odd(indexes: Sequence[int], bounds: Sequence[int]) -> dict[int, bytes]:
        traces, malformed = read_spans(_only(lines, indexes, bounds))
        rejects.extend(malformed)
        return {indexes[span.line]: trace.encode() for trace, spans in traces.items() for span in spans}

    return Scan(lines.data, lines.is_utf8, read_odd, xxh64_intdigest), rejects


def _only(lines: Lines, indexes: Sequence[int], bounds: Sequence[int]) -> Lines:
    # Each gets a new line end, or a CR might meet the LF of a blank line and pass for one CRLF.
    chosen = [lines.data[bounds[index] : bounds[index + 1]].rstrip(b"\r\n") + b"\n" for index in indexes]
    return Lines(b"".join(chosen), [lines.places[index] for index in indexes])
