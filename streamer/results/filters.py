"""Chooses traces, for `summary`, `find` and `compare`. A *block* is some whole lines, each with a trace's JSON."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from fnmatch import translate
from functools import lru_cache
from typing import Any

import msgspec

from streamer.errors import UsageError
from streamer.results.blocks import json_text, lines_with
from streamer.results.moments import Moment, length_in_microseconds, resolve
from streamer.results.routes import route_of
from streamer.results.tally import ALL_TRACES, Criteria, Detail, Tally, tally
from streamer.traces.objects import Trace, calls_in, trace_of
from streamer.zones import zone_named

_encode = msgspec.json.Encoder(decimal_format="number").encode
# The keys that every output has, and which --where can therefore name with no --keep.
_KEYS_OF_CALLS = ("service", "span", "name")
_KEYS_OF_EVENTS = ("level", "message")
_WARNINGS = ("warn", "warning")  # Trees have both names.


class Filters(msgspec.Struct, frozen=True, kw_only=True):
    """The options that choose traces, as the user gave them. A trace must pass all."""

    since: Moment | None = None
    until: Moment | None = None
    service: str | None = None
    name: str | None = None
    errors: bool = False
    slower: str | timedelta | None = None
    grep: str | None = None
    where: str | Sequence[str] = ()
    timezone: str | None = None

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Filters":
        """Takes the filters out of some options, and leaves there what a job needs to read logs for them."""
        filters = cls(**{name: options.pop(name) for name in cls.__struct_fields__ if name in options})
        if filters.timezone:
            options["timezone"] = filters.timezone
        keep = options.get("keep", ())
        keep = [keep] if isinstance(keep, str) else list(keep)
        if filters.conditions and options.get("format") != "lines":
            options["keep"] = list(dict.fromkeys([*keep, *(key for key, _ in filters.conditions)]))
        try:
            zone_named(filters.timezone or "UTC")
        except ValueError:
            raise UsageError(
                f"--timezone {filters.timezone} is not known; write it like Europe/Paris or +02:00"
            ) from None
        filters.selection(last_start=lambda: None)  # This checks them, before any input is read.
        return filters

    @property
    def conditions(self) -> list[tuple[str, str]]:
        """Gives the key and the value of each --where."""
        given = [self.where] if isinstance(self.where, str) else self.where
        if not all(condition.find("=") > 0 for condition in given):
            raise UsageError("--where is KEY=VALUE")
        return [(key, value) for key, _, value in (condition.partition("=") for condition in given)]

    def selection(self, last_start: Callable[[], int | None]) -> "Selection":
        """Resolves the filters. `last_start` gives the start of the input's last trace, for a time such as 14:00."""
        criteria = Criteria(only_failed=self.errors, service=self.service)
        if self.since is not None:
            criteria = criteria._replace(since=resolve("--since", self.since, self.timezone, last_start))
        if self.until is not None:
            criteria = criteria._replace(until=resolve("--until", self.until, self.timezone, last_start))
        if self.slower is not None:
            criteria = criteria._replace(
                least_length=min(2**62, length_in_microseconds("--slower", self.slower)) + 1
            )
        if self.name is not None:
            criteria = criteria._replace(is_wanted_name=_name_test(self.name))
        return Selection(criteria, self.grep or "", self.conditions)


def _name_test(glob: str) -> Callable[[str], bool]:
    matches = re.compile(translate(glob)).match
    return lru_cache(maxsize=1 << 14)(
        lambda name: name == glob or bool(matches(name) or matches(route_of(name)))
    )


class Selection:
    """Tallies the traces that pass some filters, and notes which keys of its `conditions` it has met."""

    def __init__(
        self, criteria: Criteria = ALL_TRACES, text: str = "", conditions: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.criteria = criteria
        self.unmet_keys = {key for key, _ in conditions}.difference(_KEYS_OF_CALLS, _KEYS_OF_EVENTS)
        self.unmet_text = text  # It is emptied once some trace has the text.
        self._text = text
        self._conditions = conditions

    @property
    def is_by_service_and_errors(self) -> bool:
        """Tells whether it has no filter but --service and --errors."""
        others = self.criteria._replace(service=None, only_failed=False)
        return others == ALL_TRACES and not (self._text or self._conditions)

    def with_texts(self, data: bytes) -> bytes:
        """Returns the lines of a block that pass --grep and --where. Any thread may call it."""
        if not (self._text or self._conditions):
            return data
        for key in list(self.unmet_keys):
            if re.search(
                rb'"attributes":\{(?:"(?:[^"\\]|\\.)*"|[^"{}])*?"%b":' % re.escape(json_text(key)), data
            ):
                self.unmet_keys.discard(key)
        # Searching the JSON is quick, and leaves few lines to decode.
        data = lines_with(data, json_text(self._text), ignores_case=True)
        if data:
            self.unmet_text = ""
        for key, value in self._conditions:
            if key != "level":
                data = lines_with(data, json_text(value))
        return b"".join(
            line + b"\n" for line in data.split(b"\n") if line.strip() and self._passes(trace_of(line))
        )

    def tally(self, data: bytes, detail: Detail) -> tuple[bytes, Tally]:
        """Tallies a block's chosen traces. Returns the tally with the lines to which its offsets refer."""
        data = self.with_texts(data)
        return data, tally(data, detail, self.criteria)

    def _passes(self, trace: Trace) -> bool:
        pairs = set(_keys_and_values(trace))
        if any(pairs.isdisjoint(_spellings(key, value)) for key, value in self._conditions):
            return False
        text = self._text.lower()
        return any(
            text in value.lower() for value in (trace.id, *trace.request_ids, *(value for _, value in pairs))
        )


def _spellings(key: str, value: str) -> list[tuple[str, str]]:
    """Lists the pairs that meet a condition. A tree has a level by its usual name, such as "warn" for WRN."""
    if key != "level":
        return [(key, value)]
    from streamer.logs.values.levels import level_name

    usual = level_name(value)
    names = _WARNINGS if usual in _WARNINGS else (usual,)
    return [(key, name) for name in (value, *names)]


def _keys_and_values(trace: Trace) -> Iterator[tuple[str, str]]:
    for call, _ in calls_in(trace.root):
        yield from ((key, getattr(call, key)) for key in _KEYS_OF_CALLS)
        for event in call.events:
            yield from ((key, getattr(event, key)) for key in _KEYS_OF_EVENTS)
        for attributes in (call.attributes, *(event.attributes for event in call.events)):
            for key, value in attributes.items():
                yield key, value if isinstance(value, str) else _encode(value).decode()
