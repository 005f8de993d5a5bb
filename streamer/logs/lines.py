"""Five-field lines. They are span records as they stand, and `traces/spans.py` has their rules."""

from array import array

from streamer.engine.records import EXTRACTED, Extracted, Lines
from streamer.logs.format import LogFormat
from streamer.traces.spans import has_five_fields, malformed


def _extract(lines: Lines) -> Extracted | None:
    """Takes out only the lines that would pass for records of another format."""
    if EXTRACTED[:1] not in lines.data:
        return None
    raw, kept, places, rejects = lines.data.splitlines(), [], array("Q"), []
    for place, line in zip(lines.places, raw, strict=False):
        if line.startswith(EXTRACTED):
            rejects += malformed(place, line)
        else:
            kept.append(line + b"\n")
            places.append(place)
    return Extracted(Lines(b"".join(kept), places), len(raw), rejects)


FORMAT = LogFormat(lambda job: _extract, has_five_fields)
