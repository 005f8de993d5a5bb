"""Choosing the format of each log.

The first line that a format recognises decides for the rest of its file. Lines before it, and files
with no such line near their start, are read as five-field lines. So the choice depends on neither
the size of chunks nor the time at which lines arrive.
"""

from collections.abc import Iterator

import msgspec

from streamer import registry
from streamer.engine.lines import LINE_END
from streamer.engine.records import Extract
from streamer.job import TracesJob
from streamer.logs.format import LogFormat

SAMPLE_LINES = 1000
_DEFAULT, _PATTERN = "lines", "pattern"


class Detection(msgspec.Struct):
    """How far the choice for one file has come. It is part of the daemon's state format."""

    format: str | None = None
    lines: int = 0  # that no format recognised


class LogReaders:
    """One job's reader for each format. Making it checks the job's options."""

    def __init__(self, job: TracesJob) -> None:
        self.given = _PATTERN if job.pattern is not None else None if job.format == "auto" else job.format
        self._job = job
        self._readers: dict[str, Extract] = {}
        self.reader(self.given or _DEFAULT)

    def reader(self, name: str) -> Extract:
        if name not in self._readers:
            self._readers[name] = _format(name).reader(self._job)
        return self._readers[name]

    def detector(self, detection: Detection | None = None) -> "FormatDetector":
        """For one file. It goes on from `detection`, unless the job names the format."""
        return FormatDetector(self, Detection(self.given) if self.given else detection or Detection())


class FormatDetector:
    def __init__(self, readers: LogReaders, detection: Detection) -> None:
        self.detection = detection
        self._readers = readers

    def choose(self, data: bytes) -> tuple[Extract, int]:
        detection = self.detection
        for start, line in () if detection.format else _lines(data):
            detection.format = _recognised(line)
            if detection.format and start:
                return self._readers.reader(_DEFAULT), start
            detection.lines += not detection.format
            if detection.lines >= SAMPLE_LINES:
                detection.format = _DEFAULT
            if detection.format:
                break
        return self._readers.reader(detection.format or _DEFAULT), len(data)


def _format(name: str) -> LogFormat:
    if name == _PATTERN:
        from streamer.logs.pattern import FORMAT

        return FORMAT
    format: LogFormat = registry.load(registry.LOG_FORMATS[name])
    return format


def _recognised(line: bytes) -> str | None:
    return next(
        (name for name in registry.LOG_FORMATS if (test := _format(name).recognises) and test(line)), None
    )


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset. Unlike `splitlines`, it does no work on those that are not asked for."""
    start = 0
    while start < len(data):
        end = LINE_END.search(data, start)
        yield start, data[start : end.start() if end else None]
        start = end.end() if end else len(data)
