"""A worker's job on a chunk of a log: from its lines to span records and rejects."""

import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from streamer.engine.records import FOLD, MAX_RECORD_BYTES, Extracted, Lines, Reject, excerpt, reject_text
from streamer.kernel import kernel_in_use
from streamer.logs.format import FAULTS, Part, Read, Setting, problem_of
from streamer.logs.framing import Framing, without_colours
from streamer.traces.spans import Fields, make_records

_MOST_PARTS = 200_000
_speaks_of_id = re.compile(rb'trace|req(?:uest)?[-_.]?[iI]d|"req":').search
_NO_ID = "the line has no trace or request id in a known spelling; name its form with --id"


class Choice(NamedTuple):
    recognises: Callable[[bytes], object]
    read: Read


class AnyFormat(msgspec.Struct, frozen=True):
    """A Read for a log whose format was not named. A line of another shape than the first is read as what it is."""

    likeliest: Choice
    choices: tuple[Choice, ...]  # the most particular first; the last takes any line

    def __call__(self, text: bytes, setting: Setting) -> Fields | list[Part] | None:
        recognises, read = self.likeliest
        if recognises(text) and (found := read(text, setting)):
            return found
        other = self.reader(text)
        return None if other is read and recognises(text) else other(text, setting)

    def reader(self, text: bytes) -> Read:
        return next((read for recognises, read in self.choices if recognises(text)), self.choices[-1].read)


class LogExtract(msgspec.Struct, frozen=True):
    """An Extract."""

    read: Read
    framing: Framing
    setting: Setting
    format: str  # that of most lines

    def __call__(self, lines: Lines, keeps_text: bool = True) -> Extracted:
        read, envelope = (
            self.read.likeliest.read if isinstance(self.read, AnyFormat) else self.read,
            self.framing.envelope,
        )
        is_ordinary = (
            envelope in (None, "cri") and not self.framing.is_indented and kernel_in_use() == "compiled"
        )
        if is_ordinary and self.format in ("jsonl", "logfmt", "text"):
            from streamer.logs.compiled import extract
            from streamer.logs.plans import MOST_KEPT, Planner

            fields = read.fields  # type: ignore[attr-defined]
            if not fields.id_pattern and len(fields.maker.keep) <= MOST_KEPT:
                planner = Planner(self.format, fields, self.setting)
                return extract(planner, bool(envelope), keeps_text, self.in_python, lines)
        return self.in_python(lines)

    def in_python(self, lines: Lines) -> Extracted:
        spans: list[Fields] = []
        places, texts, rejects = array("Q"), [], []
        raws, read, unrelated = lines.data.splitlines(), self.read, None
        for place, text, raw, setting in self.records(raws, lines):
            try:
                found = read(text, setting)
                if isinstance(found, tuple):
                    spans.append(found)
                    places.append(place)
                    texts.append(raw)
                    continue
                if b"\0" in text and not found:
                    raise ValueError(
                        "the line holds a NUL byte; if the file is UTF-16, say so with --encoding"
                    )
            except FAULTS as error:
                found = [Part(raw, None, problem_of(error))]
            if not text.decode(errors="replace").strip():
                continue
            if len(text) > MAX_RECORD_BYTES or len(found or ()) > _MOST_PARTS:
                message = f"the record is longer than {MAX_RECORD_BYTES >> 20} MiB, or has over {_MOST_PARTS:,} spans"
                rejects.append(Reject(place, "too_long", message, excerpt(text)))
                continue
            for own, fields, problem in found or [Part(raw)]:
                if fields:
                    spans.append(fields)
                    places.append(place)
                    texts.append(FOLD.join(own.splitlines()))
                elif problem:
                    rejects.append(Reject(place, "malformed", problem, reject_text(own.replace(FOLD, b"\n"))))
                else:
                    # Only one of these can be shown, and one that speaks of an id helps most.
                    if not unrelated or (not _speaks_of_id(unrelated[1]) and _speaks_of_id(text)):
                        unrelated = len(rejects), text, setting
                    rejects.append(Reject(place, "unrelated", "", ""))
        if unrelated:
            at, text, setting = unrelated
            rejects[at] = rejects[at]._replace(message=self._why_unrelated(text, setting), text=excerpt(text))
        return Extracted(Lines(make_records(spans, texts), places), len(raws), rejects)

    def records(self, raws: list[bytes], lines: Lines) -> Iterator[tuple[int, bytes, bytes, Setting]]:
        """Each one's place, its content, its lines as they were, and its setting."""
        of_file = self.setting
        if self.framing.is_plain:
            texts = map(without_colours, raws) if b"\x1b" in lines.data else raws
            return zip(lines.places, texts, raws, [of_file] * len(raws), strict=False)
        records = self.framing.records(zip(lines.places, raws, strict=False))
        if not self.framing.envelope:
            return ((place, own.text, raw, of_file) for place, own, raw in records)
        service, file_time = of_file.service, of_file.file_time
        return (
            (
                place,
                without_colours(own.text),
                raw,
                Setting(own.service or service, file_time, own.time, own.fields, raw),
            )
            for place, own, raw in records
        )

    def keyed_reader(self, text: bytes) -> Any:
        """The reader for this record, if it is one that has `parse` and `fields`."""
        read = self.read.reader(text) if isinstance(self.read, AnyFormat) else self.read
        return read if hasattr(read, "parse") else None

    def _why_unrelated(self, text: bytes, setting: Setting) -> str:
        if not (read := self.keyed_reader(text)):
            return "the line has no spans"
        with suppress(*FAULTS, IndexError):
            record = read.parse(text, setting)
            return (
                str(read.fields.lacks(record, "trace"))
                if record and not self.framing.has_stack_traces
                else _NO_ID
            )
        return "the line is not of this format; check --format"
