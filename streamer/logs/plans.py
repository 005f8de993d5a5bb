"""What the kernel asks about a log. The answers come from running the rules on made-up records."""

import copy
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from streamer.logs.fields import DURATION, GIVEN, REQUEST, TRACE, FieldReader, outcome
from streamer.logs.format import FAULTS, Setting
from streamer.logs.framing import Framing
from streamer.logs.ids import id_text, ids_in, request_id, trace_id
from streamer.logs.keys import ROLES, lookup
from streamer.logs.making import encode_json, kind_flags
from streamer.logs.text import TextReader
from streamer.traces.spans import five_fields
from streamer.traces.times import NANOSECONDS

MOST_KEPT = 40
_STRING, _INTEGER, _DECIMAL, _TRUE, _FALSE = (1 << 32 + kind for kind in range(1, 6))  # as in values.pxi
# The kinds of value that the kernel takes for each role.
_KINDS = (
    dict.fromkeys(ROLES, _STRING) | dict.fromkeys(("traceparent", "stack", "events"), 0) | {"error": _FALSE}
)
_KINDS |= dict.fromkeys(("trace", "request", "span", "caller", "level", "status"), _STRING | _INTEGER)
_KINDS |= dict.fromkeys(("start", "end", "time", "duration"), _STRING | _INTEGER | _DECIMAL)
_MOST_PLANS, _MOST_NEW, _LONGEST_TEXT = 10_000, 100, 999  # in a process; for a chunk; in bytes
_FEWEST_STACKS = 5  # of one shape, for a plan to be worth making


class Plan(NamedTuple):
    """For the lines that have the same keys or, in text, the same shape."""

    choices: "array[int]"  # in threes, the best first: a role, a value's index, and its kinds with any unit
    is_program: bool
    is_serilog: bool
    # For text, in twos: where a piece is in the line or, inverted, in the constants, and its size. 0 ends a value.
    pieces: "array[int]" = array("i")
    constants: bytes = b""


_plans: dict[tuple[FieldReader, bytes], Plan | None] = {}
_stacks = Counter[int]()


class Planner:
    """For one chunk."""

    def __init__(self, format: str, fields: FieldReader, setting: Setting) -> None:
        self._fields, self._setting, self._new = fields, setting, 0
        self.format, self.service, self.keeps = format, setting.service.encode(), fields.maker.keeps
        self._keep = list(dict.fromkeys(fields.maker.keep))
        self.kept = [encode_json(key) + b":" for key in self._keep]
        self.time_unit = NANOSECONDS.get(fields.moments.unit or "", 0)
        self.has_zone, self.has_time_format = bool(fields.moments.zone), bool(fields.moments.format)

    def plan(self, keys: bytes, line: bytes) -> Plan | None:
        """Making one takes as long as reading ten lines, so a log whose lines all differ gets few."""
        known = self._fields, self.format[0].encode() + keys
        if known not in _plans and self._new < _MOST_NEW and not (b"\n" in line and _is_rare(keys)):
            self._new += 1
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            _plans[known] = (
                self._of_text(keys, line) if self.format == "text" else self._of_keys(keys.decode())
            )
        return _plans.get(known)

    def outcome(
        self, level: object, status: object, kind: object, is_serilog: bool
    ) -> tuple[bytes, bool, int]:
        name, fails = outcome(level, status, None, is_serilog)
        return name.encode(), fails, kind_flags(kind)

    def id(self, role: int, value: object) -> bytes:
        return (
            trace_id(value) if role == TRACE else request_id(value) if role == REQUEST else id_text(value, "")
        ).encode()

    def time(self, text: str) -> bytes:
        try:
            return self._fields.moments.read(text, self._setting)[0].encode()
        except FAULTS:
            return b""

    def _of_keys(self, keys: str) -> Plan | None:
        """Each value of the made-up record names its index."""
        record: dict[str, Any] = {}
        objects, count = [record], 0
        for key, mark in re.findall("([^\1-\3]*)([\1-\3])", keys):
            if key in objects[-1] and mark != "\3":
                return None
            if mark == "\1":
                objects[-1][key], count = f"value-{count:03}", count + 1
            elif mark == "\2":
                objects.append(objects[-1].setdefault(key, {}))
            else:
                objects.pop()
        choices = array("q")
        roles = [*range(len(ROLES)), *self._keep]
        for number, role in enumerate(roles):
            for value, kinds in self._choices(copy.deepcopy(record), role):
                if not isinstance(value, str):
                    return None
                choices.extend((number, int(value[-3:]), kinds))
        return Plan(choices, "hostname" in record and "pid" in record, "@t" in record)

    def _choices(self, record: dict[str, Any], role: int | str) -> Iterator[tuple[object, int]]:
        """The value that a role or a kept key takes, the one that it takes if that is null, and so on."""
        while True:
            if isinstance(role, str):
                value, kinds = lookup(record, role), _STRING | _INTEGER | _DECIMAL | _TRUE | _FALSE
            else:
                value, key = (own[role] for own in self._fields.values(record, self._setting))
                kinds = _KINDS[ROLES[role]] * bool(
                    key and key.path not in ("trace", "record.exception.value")
                )
                if key and role == DURATION:
                    unit = self._fields.unit_of(record, key)
                    kinds = kinds * bool(unit or key.rank != GIVEN) | NANOSECONDS.get(unit or "", 0)
            if value is None:
                return
            yield value, kinds
            _clear(record, value)

    def _of_text(self, shape: bytes, line: bytes) -> Plan | None:
        """In three made-up lines each digit spells out its place, which shows where each value comes from."""
        roles = [role for role, _, _ in ids_in(line.decode())]
        if (
            len(line) > _LONGEST_TEXT
            or line.partition(b"\n")[0].endswith(b"}")
            or five_fields(line)
            or len(set(roles)) < len(roles)
        ):
            return None
        parse, places = TextReader(self._fields).parse, list(enumerate(shape))
        probes = [
            bytes(48 + at // unit % 10 if c in b"0\1" else c for at, c in places) for unit in (100, 10, 1)
        ]
        records = [parse(own, self._setting) for own in probes]
        pieces, constants = array("i"), bytearray()
        for key in records[0]:
            for start, size in _runs([own.get(key, "").encode() for own in records], constants):
                pieces.extend((start, size))
            pieces.extend((0, 0))
        for own in (
            line,
            *probes,
            shape.replace(b"\1", b"a"),
            shape.replace(b"\1", b"f").replace(b"0", b"1"),
        ):
            values = dict(zip(records[0], _cut(own, pieces, bytes(constants)), strict=True))
            if values != {key: value.encode() for key, value in parse(own, self._setting).items()}:
                return None
            if len(list(Framing(has_stack_traces=True).records(enumerate(own.split(b"\n"))))) > 1:
                return None
        if sum(pieces[1::2]) + len(records[0]) > 2 * len(line) or len(records[0]) > MOST_KEPT:
            return None
        plan = self._of_keys("".join(f"{key}\1" for key in records[0]))
        return plan and plan._replace(pieces=pieces, constants=bytes(constants))


def _is_rare(shape: bytes) -> bool:
    if len(_stacks) >= _MOST_PLANS:
        _stacks.clear()
    _stacks[hash(shape)] += 1
    return _stacks[hash(shape)] < _FEWEST_STACKS


def _clear(record: dict[str, Any], value: object) -> None:
    for key, own in record.items():
        if own == value:
            record[key] = None
        elif isinstance(own, dict):
            _clear(own, value)


def _runs(spellings: list[bytes], constants: bytearray) -> list[list[int]]:
    """The pieces of a value, from its spellings in the three lines."""
    runs: list[list[int]] = []
    for found in zip(*spellings, strict=False):
        if is_copied := bytes(found).isdigit():
            start = int(bytes(found))
        else:
            start = ~len(constants)
            constants.append(found[0])
        if (
            runs
            and start == runs[-1][0] + (runs[-1][1] if is_copied else -runs[-1][1])
            and (runs[-1][0] >= 0) == is_copied
        ):
            runs[-1][1] += 1
        else:
            runs.append([start, 1])
    return runs


def _cut(line: bytes, pieces: "array[int]", constants: bytes) -> Iterator[bytes]:
    value = b""
    for start, size in zip(pieces[::2], pieces[1::2], strict=True):
        own = line[start : start + size] if start >= 0 else constants[~start : ~start + size]
        value += own.ljust(size, b"\0")  # so that a piece outside the line never passes
        if not size:
            yield value
            value = b""
