"""The same results as `TraceFormat`, with the kernel doing all that is ordinary."""

from collections.abc import Sequence

from xxhash import xxh64_intdigest

from streamer.engine.records import Grouped, Keyed, Lines, Reject, Timed
from streamer.traces._kernel import Scan
from streamer.traces.format import TraceFormat, build_any, reject_of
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

    def gather(self, lines: Lines) -> Grouped:
        scan, rejects = _scan(lines)
        return Grouped(*scan.render(False, None, None), rejects)

    def group(self, lines: Lines, final: bool, linked: LinkedSpans | None = None) -> Grouped:
        scan, rejects = _scan(lines)

        def build(indexes: Sequence[int], bounds: Sequence[int]) -> tuple[bytes, int, int]:
            own = _only(lines, indexes, bounds)
            [(trace, spans)] = read_spans(own)[0].items()
            for span in spans:
                span.line = indexes[span.line]
            output, depth, losses = build_any(trace, spans, linked)
            if losses and not final:
                return b"", 0, 0
            rejects.extend(
                reject_of(loss, lines, lines.data[bounds[loss.line] : bounds[loss.line + 1]])
                for loss in losses
            )
            return output, len(spans) - len(losses), depth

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
