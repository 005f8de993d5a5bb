"""Says why a trace has failed, and groups failures by their *causes*, which are alike but for numbers and ids."""

import re
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import msgspec

from streamer.names import shortened
from streamer.results.routes import route_of
from streamer.traces.objects import ERROR_LEVELS, Call, Trace, calls_in

MAX_CAUSES = 1000  # that are counted apart
_MESSAGE_CHARACTERS = 500  # Java puts the root cause at the end of a long line.
_TRACEBACK = "Traceback (most recent call last)"
# It matches the line of a Python traceback that names the exception, such as "ValueError: bad input".
_names_error = re.compile(r"[\w.]+(: |$)").match
_PYTHON_FRAME = re.compile(r'File "(?:[^"\n]*/)?([^"/\n]+)", line (\d+)')
_OTHER_FRAME = re.compile(r"([\w-]{1,99}\.[A-Za-z]{1,5}):(\d+)")  # as Java, Node, Go and Ruby have them
_NUMBER_OR_ID = re.compile(r"[\w.+-]{1,64}@[\w.-]+|\b[\w-]{0,64}?\d[\w.-]*|\b[0-9a-f]{8,}\b")


class Failure(NamedTuple):
    """Describes the deepest call of a trace that has failed."""

    service: str
    name: str
    message: str  # one line of the reason, if any was logged
    error: str  # what a stack trace below that line names, such as "KeyError: 'a'"
    place: str  # the file and line at which it was raised, if a stack trace shows that

    @property
    def text(self) -> str:
        return (
            self.message if self.error in self.message else f"{self.message}: {self.error}".removeprefix(": ")
        )

    @property
    def reason(self) -> str:
        return f"{self.text} at {self.place}" if self.place else self.text

    @property
    def cause_key(self) -> tuple[str, str, str]:
        """Gives what failures of one cause share. With no message, it is the route that tells them apart."""
        return self.service, _NUMBER_OR_ID.sub("#", self.text) or route_of(self.name), self.place


def failure_of(trace: Trace) -> Failure | None:
    failed = [(call, depth) for call, depth in calls_in(trace.root) if call.error and call.span]
    if not failed:
        return None
    deepest, _ = max(failed, key=lambda call_and_depth: call_and_depth[1])
    headline, _, stack = _reason_of(deepest).partition("\n")
    lines = stack.split("\n")
    error = ""
    if headline.startswith(_TRACEBACK):  # Python names the error after its frames.
        headline = next(filter(_names_error, reversed(lines)), headline)
    elif lines[0].startswith(_TRACEBACK) or _names_error(lines[0]):  # A message stands above the stack trace.
        error = next(filter(_names_error, reversed(lines) if lines[0].startswith(_TRACEBACK) else lines), "")
    # Python prints the innermost frame last, and other languages first.
    frames = _PYTHON_FRAME.findall(stack)[::-1] or _OTHER_FRAME.findall(stack[:2000])
    place = ":".join(frames[0]) if frames else ""
    headline, error = (shortened(text, _MESSAGE_CHARACTERS) for text in (headline, error))
    return Failure(deepest.service, deepest.name, headline, error, place)


def _reason_of(call: Call) -> str:
    """Gives the first there is of a call's error events, its `error` attribute, a stack trace and its last warning."""
    errors = (event.message for event in call.events if event.level in ERROR_LEVELS and event.message)
    warnings = (event.message for event in reversed(call.events) if event.level.startswith("warn"))
    # pino-http, for one, logs the error of a failed request at the level info.
    stacks = (event.message for event in call.events if _names_error(event.message.partition("\n")[2]))
    return next(errors, "") or str(call.attributes.get("error", "")) or next(stacks, "") or next(warnings, "")


class Cause(msgspec.Struct):
    """The failed traces that have one cause. `name` is that of the latest, whose id is `example`."""

    cause: str | None  # None stands for all that first appeared after MAX_CAUSES was reached.
    service: str
    name: str  # the route of the call that failed
    count: int
    first: str  # the start of the earliest trace
    last: str
    example: str


class FailedTrace(NamedTuple):
    start: int  # in microseconds
    id: str
    start_text: str
    failure: Failure


class _Group(NamedTuple):
    """Holds what is kept of the failed traces that have one cause."""

    size: int
    first: FailedTrace
    last: FailedTrace
    varying: frozenset[int]  # which of the numbers and ids in their texts differ, by position

    def with_trace(self, trace: FailedTrace) -> "_Group":
        varying = self.varying
        if trace.failure.text != self.last.failure.text:
            numbers = (_NUMBER_OR_ID.findall(either.failure.text) for either in (trace, self.last))
            pairs = enumerate(zip(*numbers, strict=False))
            varying |= {position for position, (new, old) in pairs if new != old}
        return _Group(self.size + 1, min(self.first, trace), max(self.last, trace), varying)

    @property
    def reason(self) -> str:
        """Gives the reason that they all have, with `#` for each number or id that differs."""
        positions = count()
        failure = self.last.failure
        text = _NUMBER_OR_ID.sub(
            lambda found: "#" if next(positions) in self.varying else found[0], failure.text
        )
        return failure._replace(message=text, error="").reason


class Causes:
    """Counts failed traces by cause."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str] | None, _Group] = {}  # by `Failure.cause_key`

    def add(self, traces: Iterable[FailedTrace]) -> None:
        for trace in traces:
            key: tuple[str, str, str] | None = trace.failure.cause_key
            if key not in self._groups and len(self._groups) >= MAX_CAUSES:
                key = None
            group = self._groups.get(key) or _Group(0, trace, trace, frozenset())
            self._groups[key] = group.with_trace(trace)

    def listed(self, unless_in: "Causes | None" = None) -> list[Cause]:
        """Lists the causes, the commonest first, without any that `unless_in` has too."""
        causes = []
        for key, group in self._groups.items():
            if unless_in and key in unless_in._groups:
                continue
            failure = group.last.failure
            causes.append(
                Cause(
                    group.reason if key else None,
                    failure.service,
                    route_of(failure.name),
                    group.size,
                    group.first.start_text,
                    group.last.start_text,
                    group.last.id,
                )
            )
        return sorted(causes, key=lambda cause: (-cause.count, cause.example))
