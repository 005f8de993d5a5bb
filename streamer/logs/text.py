"""Lines for people to read: a time, a level and a message, with an id somewhere. Also access logs."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from streamer.logs.fields import FieldReader
from streamer.logs.format import LogFormat, Setting
from streamer.logs.ids import ids_in, may_hold_an_id
from streamer.logs.jsonl import parse_object
from streamer.logs.logfmt import parse_pairs
from streamer.logs.moments import MOMENT
from streamer.regexes import time_finder
from streamer.traces.spans import Fields, why_malformed
from streamer.traces.times import TIME

_TIME_WITHIN, _LEVEL_WITHIN = 120, 160
_WORDS = (
    "TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL|SEVERE|PANIC|CRIT|ALERT|EMERG|VERBOSE|FINE|LOG"
)
_LEVEL = re.compile(
    rf"\[ ?(?i:({_WORDS})) {{0,8}}\]|(?<![\w/=])({_WORDS}|ERR|INF|WRN|DBG|FTL|VRB|ERRO|DEBU|FATA)\b:?"
    rf"|(?:^|(?<=\s))(?:level=(\w+)|(?i:({_WORDS}|dbug|trce|fail))(?=[:\t]):?)"
)
_KLOG_LEVELS = {"I": "info", "W": "warning", "E": "error", "F": "fatal"}
_EPOCH = re.compile(r"\[?(1\d{9}(?:\d{3}|\.\d{1,9})?)\b")
_PAIRS = re.compile(
    r"(?<![\w-])(?:(?:resource\.)?service(?:[._]name)?[=]\"?(?P<service>[\w.-]+)\"?"
    r"|(?P<key>(?:duration|elapsed|latency|took)(?:_[a-z]{1,7})?|request_time)=(?P<value>[\d.]+[a-zµ]{0,2})(?![\w.])"
    r"|status(?:_code)?=(?P<status>\d{3})\b)"
)
_PROGRAM = re.compile(
    r" [\w.-]+ ([\w./-]+)(?:\[\d+\])?: | +[A-Z]+ \d+ --- \[([\w.-]+)\] \["
)  # syslog; Spring Boot
_BEFORE_MESSAGE = re.compile(
    r"(?:[\w.= -]{0,100}\])?\s*(?:(?:\[[^\]]{0,100}\]|[\w.$#]+[.#][\w.$:]+)\s+){0,4}(?:[:|-]|--)\s"
)
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_REQUEST = r'"(?P<request>(?:[^"\\]|\\.)*+)" (?P<status>\d{1,3}) '
_ID = r"(?P<request_id>[0-9a-f]{32}|[0-9a-f]{8}-[0-9a-f-]{27})"
_ACCESS = re.compile(
    rf"\S*+ (?:- \[\S+\] )?\S++ \S++ \[(?P<time>[^\]]{{20,35}})\] {_REQUEST}\S++"
    rf"(?: {_QUOTED} {_QUOTED}(?: \d++ (?P<request_time>\d++\.\d++) \[)?)?"  # the last as ingress-nginx has it
)
_LAST_FIELD = re.compile(rf' "?{_ID}"?$')
_ENVOY = re.compile(
    rf"\[(?P<start>[^\]]{{20,35}})\] {_REQUEST}\S++ (?:\S++ \S++ {_QUOTED} )?\d++ \d++ (?P<duration_ms>\d++) \S++ "
    rf'{_QUOTED} {_QUOTED} "{_ID}"'
)
_ID_KEYS = {"trace": "trace_id", "span": "span_id", "caller": "parent_id", "request": "request_id"}
_is_stack_line = re.compile(
    rb"\s|$|Caused by|Traceback |During handling |The above exception |goroutine |at |\.\.\. \d|"
    rb"[\w.$]{0,200}(?:Error|Exception|Throwable|Timeout|Exit|Interrupt)\w{0,40}(?::|$)"
).match
_is_like_five_fields = re.compile(
    rf"{TIME}\s+{TIME}\s+(?!(?i:{_WORDS})\b)\S++(?:\s++\S++){{0,2}}\s*$".encode()
).match
_starts_with_level = re.compile(rf"\[?(?i:{_WORDS}|dbug|trce|fail)[\]:\s\[]".encode()).match


def is_stack_line(line: bytes) -> bool:
    return bool(_is_stack_line(line))


def has_time(line: bytes) -> bool:
    start = line[:_TIME_WITHIN].decode(errors="replace")
    return bool(MOMENT.search(start) or _EPOCH.match(start))


def starts_record(line: bytes) -> bool:
    """Whatever is above it."""
    if line[:4].isdigit() and has_time(line):
        return True
    if _is_stack_line(line):  # An access line starts with a space if its client has no address.
        return line[:1].isspace() and has_time(line) and (b'] "' in line or may_hold_an_id(line))
    return bool(line.startswith(b'{"') or _starts_with_level(line) or has_time(line) or may_hold_an_id(line))


class TextReader(msgspec.Struct, frozen=True):
    fields: FieldReader

    def __call__(self, text: bytes, setting: Setting) -> Fields | None:
        try:
            record = self.parse(text, setting)
        except UnicodeError:
            if may_hold_an_id(text):
                raise
            return None
        fields = self.fields.read(record, setting, text if self.fields.id_pattern else b"")
        if not fields and _is_like_five_fields(text):
            raise ValueError(why_malformed(text))
        return fields

    def parse(self, text: bytes, setting: Setting) -> dict[str, Any]:
        whole = text.decode()
        line, newline, below = whole.partition("\n")
        line, context = _split_context(line)
        record: dict[str, Any] = {}
        cuts = []  # what is no part of the message
        uncut = brace + 1 if (brace := line.find("{'")) >= 0 else len(line)  # A Python dict stays whole.
        for role, value, (start, stop) in ids_in(whole):
            if record.setdefault(_ID_KEYS.get(role, role), value) == value and stop <= uncut:
                cuts.append((start, stop))
        if access := '" ' in line and (_ACCESS.match(line) or _ENVOY.match(line)):
            last = _LAST_FIELD.search(line, max(0, len(line) - 40))
            record |= {key: value for key, value in access.groupdict().items() if value} | (
                last.groupdict() if last else {}
            )
            return self._with_pairs(line, record | self._pairs(line, []))
        if not (record or self.fields.given or self.fields.id_pattern or setting.fields):
            return record
        after_ids = max((stop for _, stop in cuts), default=0)
        record = self._pairs(line, cuts) | record
        after = self._time(line, record, cuts)
        if level := _LEVEL.search(line, 0, _LEVEL_WITHIN):
            record.setdefault("level", level[level.lastindex or 0])
            cuts.append(level.span())
            after = max(after, level.end())
        header = _BEFORE_MESSAGE.match(line, max(after, after_ids))
        message = (
            line[header.end() :]
            if header and after_ids <= _LEVEL_WITHIN + after and _is_header(line, cuts, header.start())
            else _without(line, cuts)
        )
        record["message"] = f"{message}{newline}{below}".strip()
        return self._with_pairs(line, context | record)

    def _time(self, line: str, record: dict[str, Any], cuts: list[tuple[int, int]]) -> int:
        """Returns where it ends."""
        if self.fields.moments.format:
            found = time_finder(self.fields.moments.format).search(line, 0, 2 * _TIME_WITHIN)
        else:
            found = MOMENT.search(line, 0, _TIME_WITHIN + 40)
            if found and found["month4"]:
                record["level"] = _KLOG_LEVELS[found[0][0]]
        if not (found := found or _EPOCH.match(line)):
            return 0
        record["time"] = found[0].lstrip("[")
        cuts.append(found.span())
        if (program := _PROGRAM.match(line, found.end())) and (program[2] or not _LEVEL.search(program[0])):
            record.setdefault("service", program[1] or program[2])
            cuts += [program.span()] if program[1] else []
        return found.end()

    def _pairs(self, line: str, cuts: list[tuple[int, int]]) -> dict[str, str]:
        """Only a few keys count, since a message may quote any data."""
        record: dict[str, str] = {}
        for found in _PAIRS.finditer(line) if "=" in line else ():
            record.setdefault(found["key"] or found.lastgroup or "", found[found.lastgroup or 0])
            cuts += [found.span()] if found["service"] else []
        return record

    def _with_pairs(self, line: str, record: dict[str, Any]) -> dict[str, Any]:
        """With the keys that the user has asked for."""
        if wanted := [*self.fields.maker.keep, *(key for _, keys in self.fields.given for key in keys)]:
            with suppress(ValueError):
                return {key: value for key, value in parse_pairs(line).items() if key in wanted} | record
        return record


def _split_context(line: str) -> tuple[str, dict[str, Any]]:
    """Takes off a closing JSON object that holds the id, as winston and zap write their fields."""
    if line.endswith("}") and (at := line.find('{"')) > 0 and may_hold_an_id(tail := line[at:].encode()):
        with suppress(ValueError):
            return line[:at].rstrip(), parse_object(tail)
    return line, {}


def _is_header(line: str, cuts: list[tuple[int, int]], stop: int) -> bool:
    """Whether there are no words of the message before `stop`."""
    return not re.search(r"[A-Za-z]{2} [A-Za-z]{2}", re.sub(r"\[[^\]]*\]", "|", _without(line[:stop], cuts)))


def _without(line: str, cuts: list[tuple[int, int]]) -> str:
    parts, at = [], 0
    for start, stop in sorted(cuts):
        parts.append(line[at:start])
        at = max(at, stop)
    rest = " ".join(filter(None, (part.strip() for part in (*parts, line[at:]))))
    return re.sub(r"(?<!\S)[\[({][ ,]*[\])}] ?", "", rest).lstrip(":|- ")


FORMAT = LogFormat(lambda job: TextReader(FieldReader.of(job)), bool, has_stack_traces=True)
