"""Choosing how to read each log.

Its first line shows any envelope. The first record with an id then decides the format, for the lines before it too,
which are held back until then. So the choice depends on neither the size of chunks nor the time at which lines come.
"""

import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

import msgspec

from streamer import registry
from streamer.engine.lines import LINE_END
from streamer.engine.records import MAX_RECORD_BYTES, Extract
from streamer.job import TracesJob
from streamer.kernel import kernel_in_use
from streamer.logs.format import FAULTS, LogFormat, Read, Setting
from streamer.logs.lines import as_they_stand
from streamer.logs.services import service_of
from streamer.traces.spans import five_fields

if TYPE_CHECKING:
    from streamer.logs.announcing import Announcer
    from streamer.logs.framing import Framing
    from streamer.logs.reading import AnyFormat

SAMPLE_LINES = 1000
_SAMPLE_BYTES = 4 << 20
_LINES, _TEXT, _PATTERN = "lines", "text", "pattern"


class Detection(msgspec.Struct, omit_defaults=True):
    """What has been chosen for one file. It is part of the daemon's state format."""

    format: str | None = None
    envelope: str | None = None
    is_indented: bool = False

    @property
    def is_divisible(self) -> bool:
        """Whether the file can be cut after any line."""
        return bool(self.format) and not (
            self.envelope or self.is_indented or _format(self.format or "").has_stack_traces
        )


class LogReaders:
    """One job's reader for each format. Making it checks the job's options."""

    def __init__(self, job: TracesJob, announces: bool = True) -> None:
        self.given = _PATTERN if job.pattern is not None else None if job.format == "auto" else job.format
        self.job, self.announces = job, announces and not job.may_stall
        self._readers: dict[str, Read] = {}
        if self.given or job.field:
            self.reader(self.given or _TEXT)

    def reader(self, name: str) -> Read:
        if name not in self._readers:
            self._readers[name] = _format(name).reader(self.job)
        return self._readers[name]

    def any_format(self, likeliest: str) -> "AnyFormat":
        from streamer.logs.reading import AnyFormat, Choice

        choices = {
            name: Choice(test, self.reader(name)) for name in _names() if (test := _format(name).recognises)
        }
        # Text recognises everything, so it can go first only for what starts with a time and has no arrow.
        first = (
            choices[likeliest]._replace(recognises=_is_timed_text)
            if likeliest == _TEXT
            else choices[likeliest]
        )
        return AnyFormat(first, tuple(choices.values()))

    @cached_property
    def announcer(self) -> "Announcer":
        from streamer.logs.announcing import Announcer

        return Announcer()

    def detector(
        self, name: str, file_time: float | None, detection: Detection | None = None
    ) -> "FormatDetector":
        """For one file. It goes on from `detection`."""
        if not detection or self.given not in (None, detection.format):
            detection = Detection(_LINES if self.given == _LINES else None)
        return FormatDetector(self, name, Setting(service_of(name), file_time or time.time()), detection)


class FormatDetector:
    def __init__(self, readers: LogReaders, name: str, setting: Setting, detection: Detection) -> None:
        self.detection = detection
        self._readers, self._name, self._setting = readers, name, setting

    @property
    def needs_only_ends(self) -> bool:
        return bool(self.detection.format) and not (self.detection.envelope or self.detection.is_indented)

    def choose(self, data: bytes, is_last: bool, is_quiet: bool = False) -> tuple[Extract, int]:
        """`is_quiet` is for a followed file that has stopped growing for now."""
        detection, is_new = self.detection, not self.detection.format
        if is_new:
            detection, is_sure = self._detect(data, is_last)
            if not (is_sure or is_last or is_quiet):
                return as_they_stand, 0
            self.detection = detection if is_sure else self.detection
        if detection == Detection(_LINES) and self._readers.job.incomplete != "keep":
            return as_they_stand, len(data)
        from streamer.logs.reading import LogExtract

        readers, format = self._readers, detection.format or _TEXT
        read = readers.reader(format) if readers.given or format == _LINES else readers.any_format(format)
        extract = LogExtract(read, self._framing(detection), self._setting, format)
        size = len(data) if is_last else extract.framing.whole_size(data, is_quiet)
        size = size if len(data) - size <= MAX_RECORD_BYTES else len(data)
        if is_new and (self.detection.format or is_last) and readers.announces:
            readers.announcer.announce(self._name, format, extract, data)
        return extract, size

    def _framing(self, detection: Detection) -> "Framing":
        from streamer.logs.framing import Framing

        return Framing(
            detection.envelope, _format(detection.format or _TEXT).has_stack_traces, detection.is_indented
        )

    def _detect(self, data: bytes, is_last: bool) -> tuple[Detection, bool]:
        """The best choice so far, and whether no later line could change it."""
        given = self._readers.given
        if not given and _starts_with_five_fields(data):
            return Detection(_LINES), True
        from streamer.logs.envelopes import ENVELOPES
        from streamer.logs.framing import Framing, opens_document, without_colours

        lines = [line for line in data.splitlines() if line.strip()]
        envelope = next((name for name, own in ENVELOPES.items() if lines and own.unwrap(lines[0])), None)
        if given in (_PATTERN, "logfmt", _TEXT):
            return Detection(given, envelope), bool(lines)
        shapes: Counter[str] = Counter()
        size = 0
        for number, (at, line, raw) in enumerate(Framing(envelope).records(enumerate(lines))):
            if not (line.is_whole or is_last):
                break
            if opens_document(text := without_colours(line.text)):
                _, document, _ = next(Framing(envelope, is_indented=True).records(enumerate(lines[at:])))
                is_whole = (
                    document.text.rstrip().endswith((b"\n}", b"\n]", b"}]")) or len(data) > MAX_RECORD_BYTES
                )
                return Detection(
                    given or _shape_of(document.text, "jsonl"), envelope, True
                ), is_whole or bool(given)
            shapes[shape := given or _shape_of(text, _TEXT)] += 1
            if self._readers.job.may_stall:  # Its pattern must not run here.
                return Detection(shape, envelope), True
            with suppress(*FAULTS):
                setting = Setting("", self._setting.file_time, line.time, line.fields)
                if self._readers.reader(shape)(text, setting) or (
                    shape not in (_TEXT, "logfmt", "jsonl") and not given
                ):
                    return Detection(shape, envelope), True
            if number + 1 >= SAMPLE_LINES or (size := size + len(raw)) >= _SAMPLE_BYTES:
                return Detection(shapes.most_common(1)[0][0], envelope), True
        return Detection(given or max(shapes, key=shapes.__getitem__, default=_TEXT), envelope), False


def import_readers(start: bytes) -> None:
    """Those that a log which starts so is likely to need."""
    if not _starts_with_five_fields(start):
        for name in registry.LOG_FORMATS:
            _format(name)
        if kernel_in_use() == "compiled":
            import_module("streamer.logs.compiled")
        import_module("streamer.logs.reading")


def _starts_with_five_fields(data: bytes) -> bool:
    return bool(five_fields(LINE_END.split(data.lstrip()[:4096], maxsplit=1)[0]))


def _is_timed_text(text: bytes) -> bool:
    return text[:1].isdigit() and (b"->" not in text or not five_fields(text))


def _names() -> list[str]:
    return sorted(registry.LOG_FORMATS, key=lambda name: name == _TEXT)


def _shape_of(text: bytes, default: str) -> str:
    names = (name for name in _names() if name != _TEXT and (test := _format(name).recognises) and test(text))
    return next(names, default)


def _format(name: str) -> LogFormat:
    format: LogFormat = registry.load(registry.LOG_FORMATS.get(name, "streamer.logs.pattern:FORMAT"))
    return format
