"""Which lines make one record: a stack trace with the line above it, or a pretty-printed JSON object.

A *stream* is the lines of one writer, such as a container's stderr. Streams may interleave in a file, so each has its
own open record. Each line has a *kind*, from the first pattern that it fits. Each record has a *state*, from the kind
of its first line. JOINS says which kinds of line continue a record in each state.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from streamer.logs.definitions.layouts import compiled
from streamer.logs.definitions.reading import JSON, LOGFMT, SHAPES, TEXT
from streamer.logs.definitions.rules import Rules
from streamer.logs.records.gathering import text_in
from streamer.logs.records.unwrapping import Line
from streamer.logs.values.ids import ID_HINT

LONGEST_GAP = 100  # A line continues a record only within this many lines of the file.

(
    OBJECT,  # a line of JSON
    SINGLE,  # a line that is a whole record, so that no later line joins it
    OPENS,  # the first line of an indented object
    ENDS,  # the last line of an indented object
    PAIRS,  # logfmt
    DATED,  # starts with a time
    TIMED,  # has a time near its start
    HEADED,  # has a level or an id, but no time
    REPEATS,  # has a prefix that its producer puts on the later lines of a record
    FRAME,  # a frame of a stack trace
    STACK,  # any other line that may belong to a stack trace
    FILLER,  # is blank, or has only an array's punctuation
    PLAIN,  # any other line
) = KINDS = range(13)
# The states. A record is complete, is inside an indented object, starts with a line of text that has a time, or starts
# with any other line.
CLOSED, IN_OBJECT, UNDER_TIME, UNDER_OTHER = range(4)
# A record's state by the kind of its first line. Any kind that is not listed gives UNDER_OTHER.
STATES = {OBJECT: CLOSED, SINGLE: CLOSED, OPENS: IN_OBJECT, DATED: UNDER_TIME, TIMED: UNDER_TIME}
JOINS = {
    CLOSED: frozenset[int](),
    IN_OBJECT: frozenset(KINDS) - {OBJECT, OPENS, DATED},
    UNDER_TIME: frozenset({ENDS, REPEATS, FRAME, STACK, FILLER, PLAIN}),
    UNDER_OTHER: frozenset({FRAME, STACK, FILLER}),
}

# In these patterns, `(?&name)` stands for a named pattern from common.toml. `Rules.pattern` expands it.
FRAME_PATTERN = r'[ \t]++(?:at [\w$<\[/(]|File "|\.\.\. \d++ (?:more|common))|Caused by: '
PAIRS_PATTERN = r"""[ \t]*+[\w.@-]++=(?:(?&quoted)|'[^']*+'|\S*+)[ \t]++[\w.@-]++="""
_OBJECT = r'(?:\[\s*+){0,2}\{\s*+["}]'
_ENDING = r"[}\]][\s,\]]*+\Z"
# An indented line, a fixed phrase of some language's stack traces, or a line that starts with an exception's name.
_STACK = (
    r"[ \t]|Traceback |During handling |The above exception |goroutine |at |\.\.\. \d|#\d++ |"
    r"[\w.$]{0,200}?(?:Error|Exception|Throwable|Timeout|Exit|Interrupt|\.[A-Z])\w{0,60}+(?::|\Z)"
)
_CLOCK = r"\d\d:\d\d:\d\d"
_ANY_TIME = r"[^\n]{0,120}?(?&time)"
# The next three are fast paths: they match the commonest cases of slower patterns that are tried later.
_PLAIN_PAIRS = r"""[a-z][\w.]*+=[^\s"']*+ [\w.]++="""
_PLAIN_DATE = rf"\[?+(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}"
_BRACKETED_DATE = rf"[^\[=\n]{{0,80}}+\[(?:\d{{4}}-\d\d-\d\dT|\d\d/[A-Z][a-z]{{2}}/\d{{4}}:){_CLOCK}"
# In a log of text, a line counts as logfmt only if it has one of these typical keys.
_TELLING_KEY = r"(?=.*?(?:\b(?:time|ts|level|lvl|msg)|[iI][dD])=)"


def opening_pattern(indent: str) -> str:
    """Gives the pattern for the first line of an indented object, or of an array of them on that line."""
    return rf'{indent}(?:\[ ?){{0,2}}\{{(?:\s*+\Z|\s*+".*[\[{{]\s*+\Z)'


@lru_cache(maxsize=64)
def kind_patterns(rules: Rules) -> list[tuple[bytes, int]]:
    """Gives the patterns that are tried on each line, with their kinds. The last fits any line."""
    reading, job = rules.reading, rules.job
    first = [(rules.pattern(text), kind) for text, kind in [(r"\s*+\Z", FILLER), *_json_patterns(rules)]]
    # --format names a format with its own reader, such as OTLP, and not a file of the user's definitions.
    is_code = job.format not in (None, "auto", *SHAPES) and not reading.given
    # In these cases the log has no records of free text, so no stack trace is joined to a line.
    if job.pattern is not None or rules.shape in (JSON, LOGFMT) or is_code or reading.format == "lines":
        return [*first, (b"", SINGLE)]
    repeats = [
        (producer.layout(producer.definition.continues).source, REPEATS)
        for producer in rules.text_producers(service="").likely
        if producer.definition.continues
    ]
    # A line that fits a layout of the user's own definitions starts a record, as a line with a time does.
    heads = [(layout.source, TIMED) for user in rules.users for layout in user.layouts if not user.is_wrapper]
    last = [(rules.pattern(text), kind) for text, kind in _text_patterns(rules)]
    return [*first, *repeats, *heads, *last]


def _json_patterns(rules: Rules) -> list[tuple[str, int]]:
    reading = rules.reading
    if rules.job.pattern is not None or rules.shape not in (None, JSON):
        return []
    if reading.indent is None:
        # In a log of text, indented JSON continues the record above it, so it is not an OBJECT.
        blanks = "" if reading.format == TEXT else r"\s*+"
        return [(blanks + _OBJECT, OBJECT)]
    # `indent` is that of the outermost braces of pretty-printed objects. A deeper brace is inside such an object.
    blanks = f" {{0,{reading.indent}}}+"
    return [
        (opening_pattern(" " * reading.indent), OPENS),
        (blanks + _ENDING, ENDS),
        (r"[\s\[\],]*+\Z", FILLER),
        (blanks + _OBJECT, OBJECT),
    ]


def _text_patterns(rules: Rules) -> list[tuple[str, int]]:
    format = rules.reading.format
    patterns = []
    if format == LOGFMT and not rules.shape:
        patterns.append((_PLAIN_PAIRS, PAIRS))
    patterns += [
        (_PLAIN_DATE, DATED),
        # The negative look-ahead rules out a line that starts with an IPv4 address.
        (r"(?=[\d\[])(?!\d{1,3}\.\d++\.\d++\.)\[?+(?&time)", DATED),
        (FRAME_PATTERN, FRAME),
        # An indented line may still start a record, as in an access log whose client address is empty.
        (rf'[ \t]++(?=[-\d\[]){_ANY_TIME}(?=\] "|.*?{ID_HINT})', TIMED),
        (_STACK, STACK),
        (_BRACKETED_DATE, TIMED),
    ]
    if not rules.shape:
        pairs = f"(?={PAIRS_PATTERN}){_TELLING_KEY}" if format == TEXT else PAIRS_PATTERN
        patterns.append((pairs, PAIRS))
    patterns += [
        (_ANY_TIME, TIMED),
        (rf"\[?(?&level)[\]:\s\[]|\[(?&uuid)\] |.*?{ID_HINT}", HEADED),
        ("", PLAIN),
    ]
    return patterns


class Record(msgspec.Struct):
    """One entry of a log: its first line, the `head`, and the `later` lines that continue it."""

    head: Line
    kind: int
    state: int
    later: list[Line] = []

    @property
    def last_index(self) -> int:
        return (self.later[-1] if self.later else self.head).index

    @property
    def raws(self) -> list[tuple[int, bytes]]:
        """The file's lines that it was made from, each as (index, line)."""
        return [raw for line in (self.head, *self.later) for raw in line.raws]

    @property
    def text(self) -> bytes:
        return b"\n".join([line.text for line in (self.head, *self.later)]) if self.later else self.head.text


class Assembler:
    def __init__(self, rules: Rules) -> None:
        self._patterns = kind_patterns(rules)

    def kind_of(self, line: Line) -> tuple[int, bytes]:
        """Gives a line's kind and its text. For the kind REPEATS, the text is without the repeated prefix."""
        if line.problem:
            return SINGLE, line.text
        for pattern, kind in self._patterns:
            if match := compiled(pattern).match(line.text):
                if line.cut_off and kind in (FILLER, ENDS):
                    return (
                        PLAIN,
                        line.text,
                    )  # It must stay in some record, or its cut-off pieces would be lost.
                return kind, match[match.lastindex or 0] if kind == REPEATS else line.text
        raise AssertionError("the last pattern fits any line")

    def records(self, lines: Iterable[Line]) -> list[Record]:
        """Gives the records in the order of their first lines."""
        records: list[Record] = []
        last_of_stream: dict[bytes, Record] = {}
        for line in lines:
            kind, text = self.kind_of(line)
            record = last_of_stream.get(line.stream)
            if record and kind in JOINS[record.state] and _may_follow(record, line):
                line.text = text
                record.later.append(line)
                if kind == ENDS and record.state == IN_OBJECT:
                    record.state = CLOSED
            elif kind not in (FILLER, ENDS):
                records.append(Record(line, kind, STATES.get(kind, UNDER_OTHER)))
                last_of_stream[line.stream] = records[-1]
        return records


def with_cut_off_pieces(records: list[Record]) -> list[Record]:
    """Takes the cut-off pieces out of the records' lines, and puts each before its record as a record of its own."""
    parted = []
    for record in records:
        for line in (record.head, *record.later):
            if line.cut_off:
                parted += [Record(piece, SINGLE, CLOSED) for piece in line.cut_off]
                line.raws = line.own_raws
        parted.append(record)
    return parted


def _may_follow(record: Record, line: Line) -> bool:
    """Tells whether a line may continue a record: it is near enough, and its wrapper's time is not earlier.

    The times matter in an export that lists its newest line first, where a line never continues the one above it. They
    are compared as text, and so only if they have the same length.
    """
    if line.index - record.last_index > LONGEST_GAP:
        return False
    above, below = text_in(record.head.outer, "arrival"), text_in(line.outer, "arrival")
    return len(above) != len(below) or above <= below
