"""Peeling the wrappers off each line, and joining the pieces of a line that was split.

A *wrapper* is what a runtime or a shipper puts around a program's line: a prefix, like CRI's, or a JSON object, like
Docker's. Wrappers may nest, and some split a long line into *pieces*. A *stream* is the lines of one writer, such as a
container's stderr. A *role* is what a value means, such as `time` or `service`. A wrapper's own time has the role
`arrival`, and the text that it wraps has the role `line`.

An *id* is the value that groups records into a trace: a trace id or a request id. `Rules.has_id_option` says that the
user's options tell where it is, so a record that lacks it is just unrelated, and nothing is searched for one.

A `Producer` is the definition of one kind of log, or of one wrapper. It is a *guess* if no known definition fits.
"""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from streamer.logs.definitions.definition import PIECE
from streamer.logs.definitions.keys import FIELD, KEY, OBJECT, POD
from streamer.logs.definitions.layouts import compiled
from streamer.logs.definitions.reading import SHAPES
from streamer.logs.definitions.rules import Producer, Rules, code_format
from streamer.logs.records.gathering import RoleValue, Values, gather, has_id, text_in
from streamer.logs.records.pairs import ANY_IDS, gather_pairs
from streamer.logs.values.documents import flattened, member_text, parse_object
from streamer.logs.values.services import service_of_pod

MOST_WRAPPERS = 8
# Used as the wrapper's name when an unknown JSON record has another program's whole line as its message.
IN_MESSAGE = "message"
# Patterns for a message that seems to be a JSON object, and for one that also has a key which is typical of logs.
LIKE_AN_OBJECT = rb'\{\s*".*\}\s*\Z'
LIKE_A_RECORD = rb'.*?"(?:level|severity|log\.level|lvl|@t|log)"\s*:'
_COLOURS = re.compile(rb"\x1b\[[0-9;]*[mK]")
_STREAM_ROLES = ("service", "stream", "substream")
_NO_END = "this is a part of a split line whose end never came"


class KeyedRecord(NamedTuple):
    """A parsed record: its values by key, the producer that it is attributed to, and its values by role."""

    keys: dict[str, Any]
    producer: Producer
    values: Values


class Line(msgspec.Struct):
    """A line as the program wrote it, with what its wrappers say about it."""

    raws: list[tuple[int, bytes]]  # (index, line) for each line of the file that it was joined from
    text: bytes  # without the wrappers
    stream: bytes = b""  # identifies its stream: the wrappers' values for _STREAM_ROLES, joined
    outer: Values = {}  # the wrappers' values, by role
    wrappers: list[str] = []  # their names, outermost first
    keyed: KeyedRecord | None = None  # the parsed text, if that is one JSON object
    around: KeyedRecord | None = None  # the unknown JSON record whose message this line is, if any
    problem: str | None = None  # why it must be rejected
    is_whole: bool = True  # False for a piece that the stream's next line continues
    # Pieces above it that it cannot continue. Their lines are in `raws` too, until `with_cut_off_pieces` parts them.
    cut_off: list["Line"] = []
    own_raws: list[tuple[int, bytes]] = []  # If it has any such pieces, this is `raws` without their lines.

    @property
    def index(self) -> int:
        """The index of the last of the file's lines that it was joined from."""
        return self.raws[-1][0]

    @property
    def service(self) -> str:
        return service_in(self.outer)


def service_in(values: Values) -> str:
    if "service" not in values:
        return ""
    service = values["service"]
    return service_of_pod(service.text) if service.meaning.qualifier == POD else service.text


def without_colours(text: bytes) -> bytes:
    return _COLOURS.sub(b"", text) if b"\x1b" in text else text


def unescaped_line(text: bytes, wrapper: Producer) -> bytes:
    for escape, plain in wrapper.definition.escapes.items():
        text = text.replace(escape.encode(), plain.encode())
    return text


class Unwrapper:
    """Peels lines in their order, and holds the pieces of each stream's split line until it is whole.

    `most_objects` limits how many nested JSON objects are parsed in each line. A caller that needs only the stream sets
    it to the number of JSON wrappers, to avoid parsing the program's own JSON.
    """

    def __init__(self, rules: Rules, most_objects: int = MOST_WRAPPERS) -> None:
        self.pieces: dict[bytes, Line] = {}  # the unfinished line of each stream
        self._rules, self._most_objects = rules, most_objects
        format = rules.reading.format
        # Recognises the records of a format that has its own reader, such as OTLP. They are left unparsed.
        self._recognises_own_format = None if format in SHAPES else code_format(format).recognises

    def feed(self, index: int, raw: bytes) -> Line | None:
        """Gives the file's next line unwrapped and joined to any earlier pieces, or None if more are expected."""
        return self._peeled(Line([(index, raw)], raw))

    def feed_within(self, container: Line, text: bytes) -> Line | None:
        """Feeds one of the records inside `container`, as if it were a line of its own in the same wrappers.

        It is no line of the file, so its index is a placeholder of 0.
        """
        return self._peeled(Line([(0, text)], text, outer=container.outer, wrappers=list(container.wrappers)))

    def look_at(self, raw: bytes) -> Line:
        """Peels one line by itself, even if it is a piece. The pieces that are waiting are neither used nor changed."""
        waiting, self.pieces = self.pieces, {}
        # If the line is a piece, `feed` gives None and leaves it in `pieces`.
        line = self.feed(index=0, raw=raw) or self.pieces.popitem()[1]
        self.pieces = waiting
        return line

    def finish(self) -> list[Line]:
        """Gives the split lines whose last piece never came. Each has a problem, unless it is a whole JSON object."""
        lines = []
        while self.pieces:
            line = self.pieces.pop(next(iter(self.pieces)))
            line.is_whole = True
            if parse_object(line.text) is None:
                line.problem = _NO_END
            elif not self._peeled(line):  # It holds a piece of a line that an inner wrapper split.
                continue
            lines.append(line)
        return lines

    def _peeled(self, line: Line) -> Line | None:
        """Takes off all of a line's wrappers. It gives None if the line is a piece, which then waits for its end."""
        objects = 0
        while True:
            line.text = without_colours(line.text).rstrip(b"\r\n")
            if len(line.wrappers) >= MOST_WRAPPERS:
                return line
            try:
                if line.text.startswith(b"{"):
                    objects += 1
                    wrapper = self._peel_object(line) if objects <= self._most_objects else None
                else:
                    wrapper = self._peel_prefix(line)
            except UnicodeError:  # `Interpreter` will reject the line.
                return line
            if not wrapper:
                return line
            if wrapper.definition.pieces and not self._join(line):
                return None

    def _join(self, line: Line) -> bool:
        """Puts any earlier pieces before the line, and says whether it is then whole."""
        if earlier := self.pieces.pop(line.stream, None):
            own_raws = line.own_raws or line.raws
            if _is_older(line, earlier):  # An export that lists its newest line first lacks the rest.
                piece_raws = earlier.own_raws or list(earlier.raws)
                earlier.cut_off.append(replace(earlier, raws=piece_raws, problem=_NO_END, cut_off=[]))
                line.own_raws = own_raws
            else:
                line.text, line.outer = earlier.text + line.text, earlier.outer
                if earlier.cut_off or line.cut_off:
                    line.own_raws = earlier.own_raws or list(earlier.raws)
                    line.own_raws += own_raws
            earlier.raws += line.raws
            earlier.cut_off += line.cut_off
            line.raws, line.cut_off = earlier.raws, earlier.cut_off
        if not line.is_whole:
            self.pieces[line.stream] = line
        return line.is_whole

    def _peel_prefix(self, line: Line) -> Producer | None:
        """Takes a wrapper's prefix off the line, and gives that wrapper, or None if none fits."""
        for wrapper in self._rules.prefixes:
            if wrapper.name not in line.wrappers and (fit := wrapper.fitting(line.text)):
                layout, match = fit
                fields = {
                    name: text for name, text in zip(layout.fields, match.groups(), strict=True) if text
                }
                inner = fields.pop("line", b"")
                values = gather(
                    {}, {name: text.decode() for name, text in fields.items()}, wrapper.keys, source=FIELD
                )
                _enter(line, wrapper.name, values, unescaped_line(inner, wrapper))
                return wrapper
        return None

    def _peel_object(self, line: Line) -> Producer | None:
        """Takes a wrapper's JSON object off the line, and gives that wrapper, or None if there is none.

        If the line is a JSON object but not a wrapper, the parsed object is stored in `line.keyed`.
        """
        rules = self._rules
        if self._recognises_own_format and self._recognises_own_format(line.text):
            return None
        if (record := parse_object(line.text)) is None:
            return None
        keys = flattened(record)
        producer = rules.producer_of_keys(keys, line.service)
        # The keys suggest a format with its own reader, but that reader does not recognise the text.
        if (reader := producer.definition.reader) and not _recognises(reader, line.text):
            producer = rules.general_producer or rules.guess_for(line.service)
        values = gather({}, keys, producer.keys, source=KEY)
        if producer.is_wrapper:
            if "line" not in values:
                line.problem = producer.definition.lacking or None  # Some wrappers explain a missing line.
            _enter(line, producer.name, values, _inner_line(line.text, values.pop("line", None)))
            return producer
        # An unknown record whose message is another program's line is treated as a wrapper around that line.
        if producer.is_guess and self._holds_a_line(values, line.outer):
            if not (has_id(values) or has_id(line.outer) or rules.has_id_option):
                _gather_ids_beside_message(values, line.text, producer)
            line.around = KeyedRecord(keys, producer, dict(values))
            if "time" in values:
                values["arrival"] = values.pop("time")
            _enter(line, IN_MESSAGE, values, values["message"].text.encode())
            return producer
        line.keyed = KeyedRecord(keys, producer, values)
        return None

    def _holds_a_line(self, values: Values, outer: Values) -> bool:
        """Tells whether a record's message is a whole line of another program's, as in a shipper's record."""
        if "message" not in values or type(values["message"].value) is not str:
            return False
        message, has_its_id = values["message"].value.encode(), has_id(values) or has_id(outer)
        if compiled(LIKE_AN_OBJECT).match(message):
            # A record with an id of its own may just be logging some data, unless that looks like a log's record too.
            return not has_its_id or bool(compiled(LIKE_A_RECORD).match(message))
        # A level, a duration, a start or an id shows that the program wrote this record, and not a shipper.
        # And if the user has said where the id is, the record is to be read as it stands.
        is_only_a_line = values.keys().isdisjoint(("level", "duration", "start"))
        return is_only_a_line and not (has_its_id or self._rules.has_id_option)


def _is_older(line: Line, other: Line) -> bool:
    """Tells whether a line's wrapper has given it an earlier time than another, as far as the two texts show that."""
    time, other_time = text_in(line.outer, "arrival"), text_in(other.outer, "arrival")
    if time.endswith("Z") and other_time.endswith("Z"):  # Docker drops the zeros that end a fraction.
        return time.removesuffix("Z").rstrip("0") < other_time.removesuffix("Z").rstrip("0")
    return len(time) == len(other_time) and time < other_time


def _gather_ids_beside_message(values: Values, text: bytes, producer: Producer) -> None:
    """Searches a JSON record's whole text for ids and adds them to `values`, unless its message contains an id.

    An id in the message is found later, when the message is read as a line of its own.
    """
    message, in_message = values["message"].text.encode(), Values()
    gather_pairs(in_message, message, 0, len(message), producer.keys, ANY_IDS)
    if not has_id(in_message):
        gather_pairs(values, text, 0, len(text), producer.keys, ANY_IDS)


def _recognises(format: str, text: bytes) -> bool:
    recognises = code_format(format).recognises
    return not recognises or bool(recognises(text))


def _inner_line(text: bytes, inner: RoleValue | None) -> bytes:
    """Gives the line that a wrapper's object holds, from the value of its role `line`."""
    if not inner:
        return b""
    if type(inner.value) is dict:
        # The key's name ends in the marker OBJECT, which is not part of the name that the text has.
        return member_text(text, inner.meaning.key.removesuffix(OBJECT)) or inner.text.encode()
    if type(inner.value) is list and all(type(byte) is int and 0 <= byte < 256 for byte in inner.value):
        return bytes(inner.value)  # journald exports text with control characters as an array of bytes.
    return inner.text.encode()


def _enter(line: Line, wrapper: str, values: Values, inner: bytes) -> None:
    """Moves a line one wrapper deeper: its text becomes `inner`, and it keeps the wrapper's values."""
    line.stream += b"".join(
        text_in(values, role).encode() + b"\0" for role in _STREAM_ROLES if role in values
    )
    line.is_whole = values.pop(PIECE, None) is None  # The role PIECE is the wrapper's mark of a piece.
    line.outer = line.outer | values
    line.wrappers.append(wrapper)
    line.text = inner
