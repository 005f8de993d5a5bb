"""Telling the user how each log is read, and what looks wrong in its first records."""

import logging
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from statistics import median_low

from streamer.engine.lines import last_line_end
from streamer.engine.records import Lines
from streamer.logs.envelopes import ENVELOPES
from streamer.logs.fields import DURATION, MAPPABLE
from streamer.logs.format import FAULTS, Setting
from streamer.logs.keys import ROLES
from streamer.logs.reading import LogExtract
from streamer.traces import times
from streamer.traces.spans import ZONELESS, Fields

log = logging.getLogger(__name__)

_SAMPLE_BYTES, _SAMPLE_RECORDS, _MOST_FILES = 256 << 10, 300, 200
_SHOWN = ("traceparent", "request", *MAPPABLE)
_HOUR, _NEAR = 3600, 300


class Announcer:
    def __init__(self) -> None:
        self._said: set[str] = set()
        self._files = 0
        self._seen: dict[str, dict[str, tuple[float, bool]]] = defaultdict(dict)  # by trace and file

    def announce(self, name: str, format: str, extract: LogExtract, data: bytes) -> None:
        """Each way of reading is told once, for the first file that has it."""
        self._files += 1
        if self._files > _MOST_FILES or format == "pattern":
            return
        sample = Lines(
            data[: last_line_end(data, _SAMPLE_BYTES) if len(data) > _SAMPLE_BYTES else None], range(1 << 32)
        )
        keys: dict[str, str] = {}
        spans = []
        for _, text, _, setting in islice(extract.records(sample.data.splitlines(), sample), _SAMPLE_RECORDS):
            with suppress(*FAULTS):
                if isinstance(found := extract.read(text, setting), tuple):
                    spans.append(found)
                    keys = self._keys(name, extract, text, setting) | keys if format != "text" else {}
                else:
                    spans += [part.fields for part in found or () if part.fields]
        envelope = f" in {ENVELOPES[extract.framing.envelope].title}" if extract.framing.envelope else ""
        with_keys = ", ".join(f"{role}={keys[role]}" for role in ROLES if role in keys)
        lacks_ids = not spans and format in ("text", "jsonl", "logfmt")
        way = f"{format}{envelope}{', with ' * bool(keys)}{with_keys}{', with no id so far' * lacks_ids}"
        self._say(logging.INFO, way, f"reading {name}, and any like it, as {way}")
        self._compare_clocks(name, spans)

    def _keys(self, name: str, extract: LogExtract, text: bytes, setting: Setting) -> dict[str, str]:
        if not (reader := extract.keyed_reader(text)):
            return {}
        values, keys = reader.fields.values(record := reader.parse(text, setting), setting)
        if (
            (key := keys[DURATION])
            and times.is_number(values[DURATION])
            and not reader.fields.unit_of(record, key)
        ):
            message = f'{name}: the unit of "{key.path}" is not known, so it is not used; give it with --duration-unit'
            self._say(logging.WARNING, key.path, message)
            keys[DURATION] = None
        return {role: key.path for role, key in zip(ROLES, keys, strict=True) if key and role in _SHOWN}

    def _compare_clocks(self, name: str, spans: list[Fields]) -> None:
        gaps: dict[tuple[str, str], list[float]] = defaultdict(list)
        for flags, start, _, trace, *_ in {span[3]: span for span in spans}.values():
            with suppress(ValueError):
                time, is_zoneless = times.instant(start).timestamp(), bool(flags & ZONELESS)
                for other, (theirs, is_also) in islice(self._seen[trace].items(), 8):
                    if is_zoneless or is_also:
                        gaps[(name, other) if is_zoneless else (other, name)].append(
                            (time - theirs) * (1 if is_zoneless else -1)
                        )
                self._seen[trace][name] = time, is_zoneless
        for (zoneless, other), own in gaps.items():
            hours = round(2 * (gap := median_low(own)) / _HOUR) / 2
            if 1 <= abs(hours) <= 26 and abs(gap - hours * _HOUR) < _NEAR:
                message = (
                    f"{zoneless} has times with no zone, which are {hours:+g} hours from those of the same "
                    f"traces in {other}; name their zone with --timezone"
                )
                self._say(logging.WARNING, f"zone of {zoneless}", message)

    def _say(self, level: int, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.log(level, "%s", message)
