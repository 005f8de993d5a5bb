"""Other logs through the kernel: their spans are written again as lines of the default format."""

import re
from array import array
from itertools import accumulate
from typing import NamedTuple

from streamer.engine.records import Grouped, Keyed, Lines, Reject, Timed, reject_text
from streamer.logs.fields import Reader
from streamer.traces.compiled import CompiledTraceFormat
from streamer.traces.format import TraceFormat

_NOT_IN_A_WORD = re.compile(rb"[\t\v\f\r\0]").search


class TranscodedFormat(NamedTuple):
    """It gives what `TraceFormat` does, which takes any chunk with a span that is no such line."""

    reader: Reader

    def find_keys(self, lines: Lines) -> Keyed:
        return self.find_times(lines).keyed

    def find_times(self, lines: Lines) -> Timed:
        if found := self._transcode(lines):
            timed = CompiledTraceFormat().find_times(found[0])
            if not timed.keyed.rejects:
                return timed._replace(keyed=timed.keyed._replace(rejects=found[1]))
        return TraceFormat(self.reader.read_spans).find_times(lines)

    def group(self, lines: Lines, final: bool) -> Grouped:
        if found := self._transcode(lines):
            grouped = CompiledTraceFormat().group(found[0], final)
            if not any(reject.reason == "malformed" for reject in grouped.rejects):
                raw = lines.data.splitlines(keepends=True)
                texts = dict(zip(lines.places, raw, strict=False)) if grouped.rejects else {}
                rejects = [
                    reject._replace(text=reject_text(texts[reject.place])) for reject in grouped.rejects
                ]
                bounds = array("Q", accumulate(map(len, raw), initial=0))
                return grouped._replace(line_bounds=bounds, rejects=sorted(rejects + found[1]))
        return TraceFormat(self.reader.read_spans).group(lines, final)

    def _transcode(self, lines: Lines) -> tuple[Lines, list[Reject]] | None:
        found, rejects = self.reader.read_fields(lines)
        texts = ["\n"] * len(lines.data.splitlines())
        for index, (start, end, trace, service, caller, span, _) in found:
            texts[index] = f"{start} {end} {trace} {service} {caller}->{span}\n"
        data = "".join(texts).encode()
        counts = data.count(b" "), data.count(b"->"), data.count(b"\n")
        if counts != (4 * len(found), len(found), len(texts)) or _NOT_IN_A_WORD(data):
            return None
        return Lines(data, lines.places), rejects
