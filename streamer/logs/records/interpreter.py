"""The reader of logs in Python: from lines to records, and from each record to its spans and events.

It removes each line's *wrappers*, such as Docker's JSON or CRI's prefix. It assembles lines into *records*, such as a
line with its stack trace, whose first line is the *head*. It then finds a value for each *role*, such as `trace` or
`level`, and builds span records from those. A few formats, such as OTLP, are handed to their own *code* instead.

A *five-field* line is `START END TRACE SERVICE CALLER->SPAN`, and its format is called "lines". A *shape* is jsonl,
logfmt or text, and `rules.shape` is set only if --format demands one. A record with no id is *unrelated*: it is
counted, but is not malformed. It becomes a `RecordPart` that has only its text.

A record's *kind* is that of its head, as assembling.py lists them. `head.keyed` is the head as parsed JSON, if it is
one object, and `head.outer` has its wrappers' values. A wrapper's own time has the role `arrival`.
"""

import re
from collections.abc import Iterable, Iterator

from streamer.engine.records import FOLD
from streamer.logs.definitions.keys import FIELD, GIVEN, KEY, Meaning
from streamer.logs.definitions.reading import JSON, LOGFMT, SHAPES
from streamer.logs.definitions.rules import Rules, code_format
from streamer.logs.format import FAULTS, RecordContext, RecordPart, problem_of
from streamer.logs.records.assembling import (
    FRAME,
    HEADED,
    OBJECT,
    OPENS,
    PAIRS,
    Assembler,
    Record,
    with_cut_off_pieces,
)
from streamer.logs.records.building import Builder, ParsedRecord, ids_of
from streamer.logs.records.gathering import RoleValue, Values, gather, has_id, text_in
from streamer.logs.records.pairs import ANY_IDS, gather_pairs
from streamer.logs.records.text import read_text
from streamer.logs.records.unwrapping import KeyedRecord, Line, Unwrapper
from streamer.logs.values.documents import encode_json, items_of, parse_object, parse_objects
from streamer.logs.values.ids import may_hold_an_id
from streamer.logs.values.logfmt import parse_pairs
from streamer.logs.values.moments import Clock
from streamer.regexes import first_group, search
from streamer.traces.spans import five_fields, why_malformed
from streamer.traces.times import TIME

TWO_TIMES = rf"[ \t]*+{TIME}\s++{TIME}\s".encode()
# Matches two times and then one to three words, of which the first is not a level such as INFO.
is_like_five_fields = re.compile(TWO_TIMES + rb"\s*+(?![A-Z]{3,8}\b)\S++(?:\s++\S++){0,2}\s*$").match
_is_like_end_of_object = re.compile(rb'[^{]*"\s*:.*\}$').match
_DEEPEST = 4  # how deeply records may nest within records
_HAS_NUL = "the line holds a NUL byte; if the file is UTF-16, say so with --encoding"
_BY_OPTION = Meaning("trace", rank=2 * GIVEN, key="--id")  # for an id that --id has found; no rank is better

# Either (raw text, values) for a record that is still to be built, or a finished part.
Outcome = tuple[bytes, ParsedRecord] | RecordPart


class Interpreter:
    """Reads one chunk."""

    def __init__(self, rules: Rules, context: RecordContext, clock: Clock) -> None:
        self.rules, self.builder = rules, Builder(rules, context.service, clock)
        self.unwrapper, self.assembler = Unwrapper(rules), Assembler(rules)
        self.last_code = ""  # the last format that read a record by its own code, such as "otlp"
        self._context, self._job = context, rules.job
        format = rules.reading.format
        self._code = None if format in SHAPES else format  # the log's format, if that has its own code
        # Whether every record goes to that code, even one that it does not recognise.
        self._is_all_code = format == "lines" or (bool(self._code) and self._job.format == format)

    def records(self, raws: Iterable[tuple[int, bytes]]) -> list[Record]:
        """Unwraps lines, each given as (index, line), and assembles them into records."""
        lines = [line for index, raw in raws if (line := self.unwrapper.feed(index, raw))]
        return with_cut_off_pieces(self.assembler.records(lines + self.unwrapper.finish()))

    def parts(self, record: Record) -> Iterator[tuple[RecordPart, ParsedRecord | None]]:
        """Gives each span, event, reject or line with no id in a record, with its parsed values if it has any."""
        for outcome in self.outcomes(record):
            if isinstance(outcome, RecordPart):
                yield outcome, None
                continue
            raw, parsed = outcome
            try:
                yield RecordPart(raw, self.builder.fields_of(parsed)), parsed
            except FAULTS as error:
                yield RecordPart(raw, fields=None, problem=problem_of(error)), parsed

    def outcomes(self, record: Record, depth: int = 0) -> list[Outcome]:
        """Parses a record, and each record within it. A record that cannot be parsed becomes a part with a problem."""
        raw = FOLD.join([raw for _, raw in record.raws])  # FOLD stands for a line end, so `raw` is one line.
        try:
            return self._outcomes(record, raw, depth)
        except FAULTS as error:
            if b"\0" in record.head.text:
                return [RecordPart(raw, fields=None, problem=_HAS_NUL)]
            return [RecordPart(raw, fields=None, problem=problem_of(error))]

    def _outcomes(self, record: Record, raw: bytes, depth: int) -> list[Outcome]:
        head, text = record.head, record.text
        if head.problem:
            raise ValueError(head.problem)
        if self._job.pattern is not None:
            return [(raw, self._by_pattern(self._job.pattern, head, raw))]
        if format := self._format_of(record, text):
            return self._by_code(format, head, text, raw)
        # OBJECT is a line of JSON, and OPENS is the first line of a pretty-printed object.
        if record.kind in (OBJECT, OPENS) or (head.keyed and self.rules.shape in (None, JSON)):
            return self._from_json(record, raw, depth)
        if self.rules.shape == JSON:
            # Other text, such as a banner, is only unrelated. It is rejected if it may hold a span, or may be UTF-16.
            if may_hold_an_id(text) or five_fields(text) or b"\0" in text:
                raise ValueError("the line is not jsonl; see --format")
            return [RecordPart(raw)]
        if record.kind == FRAME:
            raise ValueError(
                "this is a part of a stack trace, and the line that it belongs to is not above it"
            )
        # HEADED text has a level or an id but no time. In a log of JSON, it may be the rest of an object.
        if record.kind == HEADED and self.rules.reading.format == JSON and _is_like_end_of_object(text):
            raise ValueError("this is the end of a split line, and its start is not above it")
        try:
            parsed = self._from_text(record)
        except ValueError:
            if b"\0" in text or self._would_have_an_id(record):
                raise
            return [RecordPart(raw)]
        return [(raw, parsed)] if ids_of(parsed.values) else self._with_no_id(record, raw, parsed)

    def _format_of(self, record: Record, text: bytes) -> str | None:
        """Gives the name of the format whose code must read this record, or None if a definition reads it."""
        if self._code and (self._is_all_code or self._recognises(self._code, text)):
            return self._code
        return record.head.keyed.producer.definition.reader if record.head.keyed else None

    @staticmethod
    def _recognises(format: str, text: bytes) -> bool:
        recognises = code_format(format).recognises
        return bool(recognises and recognises(text))

    def _by_code(self, format: str, head: Line, text: bytes, raw: bytes) -> list[Outcome]:
        self.last_code = format
        context = RecordContext(head.service or self._context.service, self._context.file_time)
        # An object that is an element of a JSON array may be followed by a comma.
        result = self.rules.reader(format)(text.removesuffix(b",") if text.endswith(b"},") else text, context)
        if isinstance(result, tuple):  # the Fields of a single span
            return [RecordPart(raw, result)]
        if not result:
            return [RecordPart(raw)]
        return [part._replace(text=FOLD.join(part.text.splitlines())) for part in result]

    def _by_pattern(self, pattern: str, head: Line, raw: bytes) -> ParsedRecord:
        # The user may have written the pattern for the program's own line, or for the line with its wrappers.
        match = search(pattern, head.text.decode()) or (head.wrappers and search(pattern, raw.decode()))
        if not match:
            raise ValueError("the line does not match --pattern")
        fields, producer = dict(match.groupdict()), self.rules.unknown
        return self._merged(
            head, KeyedRecord(fields, producer, gather({}, fields, producer.keys, FIELD)), text=b""
        )

    def _from_json(self, record: Record, raw: bytes, depth: int) -> list[Outcome]:
        head, text = record.head, record.text
        if keyed := head.keyed:
            values = keyed.values
            # An object with no id and no time is taken for an API's reply, which holds an array of records.
            is_a_reply = not has_id(values) and values.keys().isdisjoint(("time", "start", "end"))
            if is_a_reply and depth < _DEEPEST and (items := items_of(keyed.keys)):
                return self._from_items(head, list(map(encode_json, items)), depth)
            return [(raw, self._merged(head, keyed, text))]
        if depth >= _DEEPEST:
            raise ValueError("the JSON is nested too deeply")
        try:
            texts = [text.lstrip()] if parse_object(text) else list(map(encode_json, parse_objects(text)))
        except ValueError as error:
            if isinstance(error, UnicodeError):
                raise
            # The text is another record's message, and only looked like JSON.
            if "message" in head.outer:
                return [(raw, self._from_text(record))]
            raise ValueError(f"the line is not valid JSON ({error})") from None
        outcomes = self._from_items(head, texts, depth)
        # A lone object keeps the original lines as its raw text, in place of the text that was cut from them.
        if len(outcomes) == 1 and not isinstance(outcomes[0], RecordPart):
            return [(raw, outcomes[0][1])]
        return outcomes

    def _from_items(self, head: Line, texts: list[bytes], depth: int) -> list[Outcome]:
        """Reads the JSON objects within one record, such as the entries of an API's reply, as a small log."""
        unwrapper = Unwrapper(self.rules)
        lines = [line for text in texts if (line := unwrapper.feed_within(head, text))] + unwrapper.finish()
        arrivals = [text_in(line.outer, "arrival") for line in lines]
        if lines and arrivals[0] > arrivals[-1] and all(arrivals):  # The newest is first, as in Loki.
            lines.reverse()
        for index, line in enumerate(lines):
            raws = line.own_raws or line.raws
            line.raws = line.own_raws = [(index, FOLD.join(raw.splitlines())) for _, raw in raws]
        records = with_cut_off_pieces(self.assembler.records(lines))
        return [outcome for record in records for outcome in self.outcomes(record, depth + 1)]

    def _from_text(self, record: Record) -> ParsedRecord:
        head, text = record.head, record.text
        line, _, below = text.partition(b"\n")
        line, below = line.rstrip(b" \t\r"), below.rstrip(b" \t\r\n")
        text.decode()  # Raises UnicodeError if any of the record is not UTF-8.
        if record.kind == PAIRS or self.rules.shape == LOGFMT:
            keys = parse_pairs(line.decode())
            producer = self.rules.producer_of_keys(keys, head.service)
            if producer.is_wrapper or producer.definition.reader:  # These apply only to JSON.
                producer = self.rules.guess_for(head.service)
            keyed = KeyedRecord(keys, producer, gather({}, keys, producer.keys, KEY))
            return self._merged(head, keyed, text)._replace(below=below.decode())
        keyed = read_text(self.rules, line, below, head.service)
        return self._merged(head, keyed, text, is_searched=True)._replace(below=below.decode())

    def _would_have_an_id(self, record: Record) -> bool:
        """Tells whether unreadable text seems to have an id. It is then rejected, and not just counted as unrelated."""
        if may_hold_an_id(record.text) or has_id(record.head.outer):
            return True
        line = record.head.text.partition(b"\n")[0].decode(errors="replace").encode()
        return bool(five_fields(line)) or has_id(read_text(self.rules, line, b"", record.head.service).values)

    def _merged(self, head: Line, keyed: KeyedRecord, text: bytes, is_searched: bool = False) -> ParsedRecord:
        """Merges a record's values with those of its wrappers, and searches its text for an id if it has none.

        `is_searched` says that the caller has already made that search.
        """
        values: Values = head.outer | keyed.values
        # The record's own values win, except that a wrapper's time stays the arrival.
        if "arrival" in head.outer:
            values["arrival"] = head.outer["arrival"]
        if self._job.id and text:
            # --id alone names the trace, so the other roles that could name it are dropped.
            values = {role: value for role, value in values.items() if role not in ("traceparent", "request")}
            values["trace"] = RoleValue(first_group(self._job.id, text.decode()) or "", _BY_OPTION)
        elif not (is_searched or has_id(values) or self.rules.has_id_option):
            gather_pairs(values, text, 0, len(text), keyed.producer.keys, ANY_IDS)
        below = ""  # the lines after the first, which `_from_text` fills in
        return ParsedRecord(
            values, keyed.producer, keyed.keys, text, below, tuple(head.wrappers), head.around
        )

    def _with_no_id(self, record: Record, raw: bytes, parsed: ParsedRecord) -> list[Outcome]:
        """Handles text with no id. It may be a five-field line, or be damaged. Otherwise it will count as unrelated."""
        text = record.head.text
        if not self.rules.shape and five_fields(text):
            return self._by_code("lines", record.head, text, raw)
        if is_like_five_fields(text):
            raise ValueError(why_malformed(text))
        if b"\0" in text:
            raise ValueError(_HAS_NUL)
        return [(raw, parsed)]
