"""Answers what the *kernel*, the log interpreter in Cython, asks about a log.

Every answer comes from the code that the Python interpreter runs, so that the rules are written only once.

A *producer* is a program that writes logs, as one definition describes it. A *role* is what a value stands for, such as
the trace id. A *qualifier* says more of a key's values, such as a duration's unit or a level's scale. The kernel knows
each of these by a number.

A *wrapper* is what a runtime such as Docker puts around a line, and a *stream* is the lines of one writer, such as a
container's stderr. A *shape* is jsonl, logfmt or text. Any other format, such as OTLP, *is code*: it has its own reader
in place of a definition. A *guess* is a definition that was made from the log's first lines.
"""

import re
from array import array
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import msgspec

from streamer import registry
from streamer.logs.definitions.catalog import common
from streamer.logs.definitions.definition import FAILURE, PIECE, ROLES
from streamer.logs.definitions.keys import (
    AFTER_MESSAGE,
    DECIMAL,
    EXACT,
    FIELD,
    GIVEN,
    IN_TEXT,
    KEPT,
    KEY,
    OBJECT,
    POD,
    ROLES_OF_IDS,
    keys_in_text,
    plain,
)
from streamer.logs.definitions.layouts import compiled
from streamer.logs.definitions.reading import JSON, SHAPES
from streamer.logs.definitions.rules import Producer, Rules, TextProducers, code_format
from streamer.logs.format import FAULTS
from streamer.logs.making import kind_flags
from streamer.logs.records.assembling import JOINS, KINDS, STATES, UNDER_OTHER, kind_patterns
from streamer.logs.records.building import inner_events, level_of
from streamer.logs.records.chunks import ChunkReader
from streamer.logs.records.gathering import text_in
from streamer.logs.records.interpreter import TWO_TIMES
from streamer.logs.records.pairs import ANY_IDS, BARE_PAIRS, value_pattern
from streamer.logs.records.unwrapping import LIKE_A_RECORD, LIKE_AN_OBJECT, Line, Unwrapper
from streamer.logs.values.documents import encode_json, parse_object, text_of, value_of_json
from streamer.logs.values.ids import TRACEPARENT, from_traceparent, request_id, span_id, trace_id
from streamer.logs.values.levels import is_failure
from streamer.logs.values.services import service_of_pod
from streamer.logs.values.templates import segments_of
from streamer.regexes import id_group, search
from streamer.traces import times
from streamer.traces.objects import ERROR_LEVELS
from streamer.traces.spans import SpanEvent, event_order, make_records

# The kernel's questions, numbered as in state.pxi.
ASK_LEVEL, ASK_STATUS, ASK_KIND, ASK_POD, ASK_CANDIDATES, ASK_TEMPLATE, ASK_NO_ERROR = range(7)
_ALL_ROLES = (*ROLES, FAILURE, PIECE)
_LETTERS = "0123456789abcdefghijklmnopqrstuvwxyz"
# For each byte, 1 to 36 if it is a digit or a letter in either case, and else 0.
LETTER_NUMBER_OF_BYTE = [_LETTERS.find(chr(byte).lower()) + 1 if byte < 128 else 0 for byte in range(256)]
_decode_event = msgspec.json.Decoder(SpanEvent).decode

Raws = list[tuple[int, bytes]]  # the index in the chunk and the original bytes of each of some lines


class KnownMeaning(NamedTuple):
    """Holds a `Meaning` in the kernel's terms, with numbers and flags in place of names."""

    role: int
    rank: int  # Of several keys with one role, that of the lowest rank counts.
    key: bytes
    # The index in `Consultant._qualifiers` of `syslog` in `priority:syslog`, or of `ms` in `spent:ms`. It is 0 for a
    # key that has neither a level's scale nor a duration's unit.
    scale: int
    unit: int  # of a duration, in nanoseconds, or 0
    is_given: bool  # The user named the key in an option.
    is_pod: bool  # The value is a pod's name, from which the service's is cut.
    is_decimal: bool  # The value is a 64-bit id in decimal.
    is_exact: bool  # The value is the time at which a wrapper took the line, just as it was written.
    is_after_message: bool  # Only what follows the message in the value is a stack trace.
    only: bytes  # a pattern that the whole value must fit, or empty
    value_in_text: bytes  # for a key that is found within text, the pattern for what follows it


def group_offsets(source: bytes | str, text: bytes, start: int, searches: bool) -> list[int]:
    """Matches a pattern for the kernel, and gives the start and the stop of each group as byte offsets, in one list.

    The list is empty if there is no match, and has -1 for a group that took no part. A pattern that is a str is the
    user's, and is always searched for in the whole text.
    """
    if isinstance(source, bytes):
        regex = compiled(source)
        bytes_match = regex.search(text, start) if searches else regex.match(text, start)
        if not bytes_match:
            return []
        return [offset for group in range(regex.groups + 1) for offset in bytes_match.span(group)]
    decoded = text.decode()
    if not (match := search(source, decoded)):
        return []
    offsets = [offset for group in range(len(match.groups()) + 1) for offset in match.span(group)]
    return [offset if offset < 0 else len(decoded[:offset].encode()) for offset in offsets]


class Consultant:
    """Answers one kernel `Reader`, and numbers for it each key, producer and service.

    A *cell* is a key with its source (KEY, FIELD or IN_TEXT). A *node* is a position in the tree of nested JSON keys.
    The kernel reads this class's attributes and methods by name.
    """

    def __init__(self, rules: Rules) -> None:
        job, reading = rules.job, rules.reading
        self.rules = rules
        self.has_id_option = rules.has_id_option  # --id, --field or --pattern says where the trace id is.
        self.keeps = job.incomplete != "reject"  # --incomplete keep, which is unrelated to --keep
        self.shape = SHAPES.index(rules.shape) + 1 if rules.shape else 0  # 0 lets records have any shape.
        self.is_json_log = reading.format == JSON
        # --format names a format that is code, such as OTLP, so no record is read by a definition.
        self.is_all_code = reading.format not in SHAPES and job.format == reading.format
        self.has_zone, self.has_time_format = bool(job.timezone), bool(job.time_format)
        self.time_unit = times.NANOSECONDS.get(job.time_unit or "", 0)  # in nanoseconds, or 0
        self.has_guesses_by_service = bool(rules.guesses.keys() - {""})
        # The compiled reader of a format that is code, if any, and the bytes that the records for it start with.
        self.twin: tuple[Callable[..., Any] | None, bytes] = (None, b"")
        # Such a reader handles neither --incomplete reject nor --keep.
        if reading.format not in SHAPES and self.keeps and not job.keep:
            self.twin = registry.load(code_format(reading.format).twin or "")

        # Each key of --keep has a role of its own, after the built-in ones.
        kept = list(dict.fromkeys(job.keep))
        self._roles = [*_ALL_ROLES, *(KEPT + key for key in kept)]
        self.kept_keys = [encode_json(key) + b":" for key in kept]
        self.first_kept_role = len(_ALL_ROLES)
        # The tables of records/assembling.py. `kinds` has the kind of line for each pattern. `joins` has, for each
        # state of a record, a bit for each kind that may join it. `states` has the state that each kind starts.
        patterns = kind_patterns(rules)
        self.kind_sources = [source for source, _ in patterns]
        self.kinds = array("i", [kind for _, kind in patterns])
        self.joins = array("i", [sum(1 << kind for kind in JOINS[state]) for state in sorted(JOINS)])
        self.states = array("i", [STATES.get(kind, UNDER_OTHER) for kind in KINDS])
        self.other_sources = LIKE_AN_OBJECT, LIKE_A_RECORD, TWO_TIMES, TRACEPARENT.encode()
        self.id_group = id_group(job.id) if job.id else 0  # the group of --id that captures the id
        self.pattern_fields = [
            (number, name) for name, number in re.compile(job.pattern or "").groupindex.items()
        ]

        self._cells: list[tuple[int, str]] = [(KEY, "")]  # No record has cell 0.
        self._cell_numbers: dict[tuple[int, str], int] = {}
        self._prefixes: dict[int, str] = {}  # by node, the prefix of the keys within it, such as `http.`
        self._producers: list[Producer] = []
        self._services: list[str] = []
        self._qualifiers = ["", *common().scales, *common().units]
        self._file_numbers: dict[int, int] = {}

    def cell(self, source: int, key: str) -> tuple[int, bool]:
        """Gives the number of a key's cell, and whether some definition is recognised by that key."""
        if (source, key) not in self._cell_numbers:
            self._cell_numbers[source, key] = len(self._cells)
            self._cells.append((source, key))
        return self._cell_numbers[source, key], source == KEY and key in self.rules.telling_keys

    def paths(self, parent: int, key: str, node: int) -> tuple[str, str]:
        """Notes a new node, and gives its dotted key in two forms: for a value that is no object, and for an object."""
        path = self._prefixes.get(parent, "") + key
        self._prefixes[node] = f"{path}."
        return path, path + OBJECT

    def number_of(self, producer: Producer) -> int:
        """Gives a producer the next number. The kernel calls it once for each producer."""
        self._producers.append(producer)
        return len(self._producers) - 1

    def file_number(self, file_time: float) -> int:
        """Gives a number that is the same for files that were written in the same minute.

        Such files give the same date to a time that has none.
        """
        return self._file_numbers.setdefault(int(file_time // 60), len(self._file_numbers))

    def candidates(self, service: str) -> tuple[int, Producer, TextProducers]:
        """Numbers a new service, and gives that number, the service's guess, and the producers to try on its text."""
        self._services.append(service)
        return len(self._services) - 1, self.rules.guess_for(service), self.rules.text_producers(service)

    def producer_of(self, cells: list[int], service_number: int) -> Producer:
        """Chooses the producer for a record of JSON or logfmt that has the keys of these cells."""
        keys = [self._cells[cell][1] for cell in cells]
        return self.rules.producer_of_keys(keys, self._services[service_number])

    def meanings(self, producer: Producer, cell: int) -> list[KnownMeaning]:
        if not cell:
            return []
        source, key = self._cells[cell]
        return [
            KnownMeaning(
                self._roles.index(meaning.role),
                meaning.rank,
                key.encode(),
                self._qualifiers.index(meaning.qualifier) if meaning.qualifier in self._qualifiers else 0,
                times.NANOSECONDS.get(meaning.qualifier, 0),
                meaning.rank < GIVEN,
                meaning.qualifier == POD,
                meaning.qualifier == DECIMAL,
                meaning.qualifier == EXACT,
                meaning.qualifier == AFTER_MESSAGE,
                meaning.only,
                value_pattern(meaning) if source == IN_TEXT else b"",
            )
            for meaning in producer.keys.meanings(source, key)
        ]

    def endings(self, producer: Producer) -> tuple[bytes, bool]:
        """Gives a table by which the kernel skips most `key=value` pairs in text without looking up their keys.

        The index is a key's last three letters or digits, as a number in base 37 with the last of them highest. The
        entry has the flags ANY_IDS and BARE_PAIRS of the searches that may want a key with that ending. Entry 0 is for
        an ending that is in doubt, and has both.

        The second result says whether any key that has a role ends in a digit.
        """
        given = [key for keys in self.rules.given.values() for key in keys]
        words = dict.fromkeys(map(plain, [*given, *self.rules.job.keep]), ANY_IDS | BARE_PAIRS)
        for word, entries in (*keys_in_text().items(), *producer.keys.listed.items()):
            is_id = any(entry.role in ROLES_OF_IDS for entry in entries)
            words[word] = words.get(word, BARE_PAIRS) | (ANY_IDS if is_id else 0)
        size = len(_LETTERS) + 1
        table = bytearray(size**3)
        table[0] = ANY_IDS | BARE_PAIRS
        for word, wanted in words.items():
            numbers = [[_LETTERS.find(letter) + 1] for letter in reversed(word[-3:])]
            # A word of under three letters may have anything before it.
            any_letters = [range(size)] * (3 - len(numbers))
            for last, second_last, third_last in product(*numbers, *any_letters):
                table[(last * size + second_last) * size + third_last] |= wanted
        return bytes(table), any(word[-1:].isdigit() for word in words)

    def segments(self, subject: int, template: str) -> list[tuple[bytes, list[tuple[int, str]]]]:
        """Splits a template such as `Order {OrderId} refused` into segments, each a text and a list of (source, key).

        The value of the first such key that a record has replaces the text. `subject` is twice the producer's number,
        plus one if the template is for a call's name.
        """
        number, is_call = divmod(subject, 2)
        container = "" if is_call else self._producers[number].definition.template_keys
        return [
            (segment.text.encode(), [(source, key) for key in segment.keys for source in (FIELD, KEY)])
            for segment in segments_of(template, container)
        ]

    def answer(self, question: int, subject: int, text: str) -> object:
        """Answers ASK_LEVEL, ASK_STATUS, ASK_KIND, ASK_POD or ASK_NO_ERROR about a value.

        For ASK_LEVEL, `subject` is 256 times the producer's number, plus the index of the level's scale. The answer is
        the level's usual name, whether it is an error, and whether it is a warning.
        """
        if question == ASK_LEVEL:
            producer_number, scale = divmod(subject, 256)
            level = level_of(self._producers[producer_number], text, self._qualifiers[scale])
            return level.encode(), level in ERROR_LEVELS, level.startswith("warn")
        if question == ASK_STATUS:
            return is_failure(text)
        if question == ASK_KIND:
            return kind_flags(text)
        if question == ASK_POD:
            return service_of_pod(text).encode()
        return text in common().no_errors

    def id(self, role: int, text: bytes, is_decimal: bool) -> bytes:
        """Normalises an id for its role, or gives an empty text if the value stands for no id."""
        name, id = self._roles[role], text.decode()
        if name == "request":
            return request_id(id).encode()
        return (trace_id(id, is_decimal) if name == "trace" else span_id(id, name, is_decimal)).encode()

    def traceparent(self, text: bytes) -> list[bytes]:
        """Gives the trace and the caller in a W3C traceparent header, which are empty if the text is not one."""
        return [id.encode() for id in from_traceparent(text.decode())]

    def length(self, text: bytes, unit_index: int) -> int | None:
        """Gives a duration in nanoseconds, or None if it is not valid or is negative.

        `unit_index` is the `KnownMeaning.scale` of its key.
        """
        with suppress(*FAULTS):
            length = times.duration(text.decode(), self._qualifiers[unit_index] or None)
            return length if length >= 0 else None
        return None

    def text_of(self, json: bytes) -> bytes:
        return text_of(value_of_json(json)).encode()

    def compact(self, json: bytes) -> bytes:
        """Spells a JSON value again as the Python interpreter would, without spaces between its tokens."""
        return encode_json(value_of_json(json))

    def is_object(self, text: bytes) -> bool:
        return parse_object(text) is not None


class ChunkConsultant:
    """Answers what the kernel asks that depends on the file, or on the lines above.

    The kernel reads this class's attributes and methods by name.
    """

    def __init__(self, reader: ChunkReader, consultant: Consultant) -> None:
        self.clock = reader.clock
        self.service = reader.context.service.encode()
        self.context = reader.context  # By this the kernel tells one file from the next.
        self.file_number = consultant.file_number(reader.context.file_time)
        self._reader = reader
        self._rules = consultant.rules
        self.place_of = reader.place_of
        # A line's place is its position in the whole input. If the chunk's places are consecutive, the kernel counts
        # them from the first and need not call `place_of`.
        self.first_place = reader.places.start if isinstance(reader.places, range) else None
        self._unwrapper = Unwrapper(self._rules)

    @property
    def has_waiting_pieces(self) -> bool:
        """Tells whether any line that a wrapper split into parts still waits for its end."""
        return bool(self._unwrapper.pieces)

    def is_waiting(self, stream: bytes) -> bool:
        """Tells whether a split line of this stream still waits for its end."""
        return stream in self._unwrapper.pieces

    def feed(self, index: int, raw: bytes) -> tuple[int, bytes, bytes, Raws] | None:
        """Takes the wrappers off a line that the kernel has declined. Gives None while a split line is unfinished.

        For a whole line it gives the line's kind, the name of its stream, the time that its wrappers give it, and the
        lines of the file that it came from.
        """
        line = self._unwrapper.feed(index, raw)
        return self._described(line) if line else None

    def unfinished(self) -> list[tuple[int, bytes, bytes, Raws]]:
        """Describes, as `feed` does, the split lines whose end never came."""
        return list(map(self._described, self._unwrapper.finish()))

    def _described(self, line: Line) -> tuple[int, bytes, bytes, Raws]:
        kind, _ = self._reader.interpreter.assembler.kind_of(line)
        return kind, line.stream, text_in(line.outer, "arrival").encode(), line.raws

    def read(self, raws: Raws) -> tuple[bytes, int, int]:
        """Reads the lines of one record in Python, and gives its span records, their count, and its first line's index.

        That line is not the first of `raws` if those start with a piece that was cut off.
        """
        records = self._reader.interpreter.records(raws)
        results = [self._reader.read(record) for record in records]
        first_index, _ = records[-1].head.raws[0] if records else raws[0]
        return b"".join(text for text, _ in results), sum(count for _, count in results), first_index

    def read_by_code(self, text: bytes) -> bytes | None:
        """Gives the span record of a text with one span, or None if the text is not valid.

        The compiled reader of a format that is code, such as `_otlp.pyx`, calls it for each unusual span.
        """
        with suppress(*FAULTS):
            parts = self._rules.reader(self._rules.reading.format)(text, self._reader.context)
            if isinstance(parts, list) and len(parts) == 1 and parts[0].fields:
                return make_records([parts[0].fields], [parts[0].text])
        return None

    def minute(self, text: str, is_arrival: bool) -> tuple[bytes, int] | None:
        """Gives a time in ISO 8601 and its `Moment.quality`, or None if it is bad or depends on the lines above.

        The kernel asks once for each minute. `is_arrival` says that a wrapper wrote the time, rather than the program.
        """
        moment = self.clock.settled(text, bool(is_arrival))
        return (moment.text.encode(), moment.quality) if moment else None

    def inner_events(self, logged: bytes, note: bytes | None) -> bytes | None:
        """Gives the JSON of a span's events, which is empty if it has none, or None if they are not valid.

        `logged` is the JSON array of events that the span lists. `note` is the JSON of one more event, made from the
        span's own message or error, if it has one.
        """
        with suppress(*FAULTS):
            events = inner_events(value_of_json(logged), self.clock, _decode_event(note) if note else None)
            if not events:
                return b""
            return encode_json(sorted(events, key=event_order) if len(events) > 1 else events)
        return None
