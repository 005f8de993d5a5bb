# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The interpreter as a kernel: from ordinary lines to span records, just as `records/` makes them.

It knows no producer, key, level or spelling of a time. It runs the definitions' patterns, and asks a
`consultant.Consultant` what each new key or value means. It rejects nothing, and leaves to Python each record that it
is not sure of. This file is the twin of `assembling.py` and `interpreter.py`.
"""

cimport cython
from cpython cimport array
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memmove, memset, strchr

import array

from streamer.engine.records import is_utf8
from streamer.logs.compiled.consultant import LETTER_NUMBER_OF_BYTE, group_offsets
from streamer.logs.compiled.programs import program_of
from streamer.logs.records.pairs import BEFORE_KEY
from streamer.logs.records.unwrapping import unescaped_line

cdef extern from "string.h":
    void* memmem(const void* data, size_t size, const void* part, size_t part_size)

cdef array.array U16 = array.array("H"), U64 = array.array("Q")

include "../../engine/writing.pxi"
include "../../engine/growing.pxi"
include "../../engine/instants.pxi"
include "../../engine/names.pxi"
include "json.pxi"
include "times.pxi"
include "matching.pxi"
include "state.pxi"
include "unwrapping.pxi"
include "gathering.pxi"
include "text.pxi"
include "clock.pxi"
include "building.pxi"

cdef enum:  # the kinds of lines, as in assembling.py
    OBJECT_LINE, SINGLE, OPENS, ENDS, PAIRS, DATED, TIMED, HEADED, REPEATS, FRAME, STACK_LINE, FILLER, PLAIN

cdef enum:  # and the states of records
    CLOSED, IN_OBJECT

cdef enum:  # what --format asks for, as in consultant.py
    ANY_SHAPE, ONLY_JSON, ONLY_LOGFMT, ONLY_TEXT

cdef enum:
    LONGEST_GAP = 100
    LONGEST_RECORD = 16 << 20
    MOST_EXAMPLES = 50  # of records with no id, that Python is shown in each chunk until one has had an id


cdef int set_up(Reader reader, consultant) except -1:
    reader.consultant, reader.alive, reader.blocks, reader.producers, reader.answers = consultant, [], [], {}, {}
    reader.node_count, reader.meaning_count = FIRST_NODE, NO_MEANINGS + 1
    reader.meanings[NO_MEANINGS].role = -1
    reader.keeps, reader.names_the_id, reader.shape = consultant.keeps, consultant.names_the_id, consultant.shape
    reader.has_zone, reader.has_time_format, reader.time_unit = consultant.has_zone, consultant.has_time_format, consultant.time_unit
    reader.has_guesses_by_service, reader.is_all_code = consultant.has_guesses_by_service, consultant.is_all_code
    reader.is_json_log = consultant.is_json_log
    reader.twin, reader.twin_opening = consultant.twin
    reader.kept_count = len(consultant.kept_keys)
    assert KEPT + reader.kept_count <= MOST_ROLES and consultant.first_kept_role == KEPT
    for at, key in enumerate(consultant.kept_keys):
        reader.kept_keys[at] = name_in(key)
    rules = consultant.rules
    reader.unknown, reader.plain_text = producer_for(reader, rules.unknown), producer_for(reader, rules.plain_text)
    reader.prefixes = [producer_for(reader, wrapper) for wrapper in rules.prefixes]
    reader.usual_stream = new_stream(reader, "")
    reader.kind_matchers = [Matcher(source) for source in consultant.kind_sources]
    reader.kinds, reader.joins, reader.states = consultant.kinds, consultant.joins, consultant.states
    reader.like_an_object, reader.like_a_record, reader.two_times, reader.traceparent = map(Matcher, consultant.other_sources)
    if rules.job.id:
        reader.id_matcher, reader.id_group = Matcher(rules.job.id), consultant.id_group
    if rules.job.pattern is not None:
        reader.pattern = new_layout(reader, rules.job.pattern, consultant.pattern_fields)
    read_minute(b"2000-01-01T00:00", &reader.minute)
    return 0


cdef tuple read_chunk(Reader reader, chunk, list carried, bytes data, list held, bint keeps_text):
    cdef Bytes line = data, stop = line + len(data), end, line_feed = NULL
    cdef bint has_returns = memchr(line, 13, len(data)) != NULL
    cdef int64_t index = 0, next_held = held[0] if held else -1
    cdef Py_ssize_t held_count = 0
    begin_chunk(reader, chunk, len(data) * (2 if keeps_text else 1), keeps_text)
    reader.has_escape_byte = memchr(line, 27, len(data)) != NULL or any([27 in raw for _, raw in carried])
    reader.is_valid_utf8 = False
    for carried_index, raw in carried:
        take_line(reader, name_in(raw), carried_index)
    reader.is_valid_utf8 = is_utf8(data)
    while line < stop:
        if line_feed < line:
            line_feed = <Bytes>memchr(line, 10, stop - line)
            line_feed = line_feed if line_feed else stop
        end = <Bytes>memchr(line, 13, line_feed - line) if has_returns else NULL
        end = end if end else line_feed
        if line - <Bytes>data == next_held:
            held_count += 1
            next_held = held[held_count] if held_count < len(held) else -1
        else:
            take_line(reader, Name(line, end - line), index)
        line, index = line_feed + 1 if end + 1 == line_feed else end + 1, index + 1
    for found in chunk.unfinished():
        take_pythons_line(reader, found)
    while reader.first_record:
        write_first(reader)
    array.resize(reader.places, reader.count)
    result = reader.output.finish(reader.used), reader.places, index, reader.unrelated
    if reader.count:
        reader.file_with_ids = chunk.setting
    reader.output = reader.chunk = reader.of_chunk = reader.places = None
    del reader.blocks[4:]
    return result


cdef int begin_chunk(Reader reader, chunk, size_t size, bint keeps_text) except -1:
    if len(reader.answers) > 50000:
        reader.answers = {key: found for key, found in reader.answers.items() if key[0] in (KNOWN_NODE, ASK_STREAM)}
        memset(reader.memo, 0, sizeof(Remembered) << MEMO_BITS)
    reader.chunk, reader.service, reader.file_number, reader.keeps_text = chunk, chunk.service, chunk.file_number, keeps_text
    reader.output, reader.places, reader.of_chunk = Growing(size + 4096), array.clone(U64, 1024, False), []
    reader.used = reader.count = reader.unrelated = reader.examples = reader.open_count = 0
    reader.has_waiting_pieces, reader.first_record, reader.last_record = False, NULL, NULL
    reader.has_found_an_id = reader.file_with_ids == chunk.setting
    reader.has_places_in_order, reader.first_place = chunk.first_place is not None, chunk.first_place or 0
    reader.block = -1
    return next_block(reader, BLOCK_BYTES)


cdef int take_line(Reader reader, Name raw, int64_t index) except -1:
    if not reader.first_record:  # Nothing points into the spare room.
        if reader.block:
            reader.block = -1
            next_block(reader, BLOCK_BYTES)
        reader.spare = PyByteArray_AS_STRING(reader.blocks[0])
    reader.serial += 1
    cdef Peeled* line = &reader.peeled[reader.serial & 1]
    if not peel(reader, raw, line):
        line.serial = 0
        found = reader.chunk.feed(index, bytes_of(raw))
        reader.has_waiting_pieces = reader.chunk.has_waiting_pieces
        return take_pythons_line(reader, found) if found else 0
    line.serial = reader.serial
    cdef Piece piece = Piece(raw, line.text, index, NULL)
    cdef Name arrival = line.arrival.value.text if line.outer_roles >> ARRIVAL & 1 else Name(NULL, 0)
    cdef Name without_prefix = line.text
    cdef int kind = kind_of(reader, line.text, &without_prefix)
    return assemble(reader, &piece, without_prefix, kind, line.stream, arrival, None)


cdef int take_pythons_line(Reader reader, tuple found) except -1:
    kind, stream, arrival, raws = found
    cdef Piece piece = Piece(Name(NULL, 0), Name(NULL, 0), raws[len(raws) - 1][0], NULL)
    return assemble(reader, &piece, piece.text, kind, kept_copy(reader, stream), kept_copy(reader, arrival), raws)


cdef inline int kind_of(Reader reader, Name text, Name* without_prefix) except -1:
    cdef Py_ssize_t at = 0
    while not (<Matcher>reader.kind_matchers[at]).match(text):
        at += 1
    if reader.kinds.data.as_ints[at] == REPEATS:
        without_prefix[0] = (<Matcher>reader.kind_matchers[at]).last_group()
    return reader.kinds.data.as_ints[at]


cdef Record* open_record_of(Reader reader, Name stream, int64_t index) noexcept:
    """Also closes the records that have had no line for too long."""
    cdef Record* found = NULL
    cdef Record* record
    cdef int at = 0
    while at < reader.open_count:
        record = reader.open_records[at]
        if index - record.last_index > LONGEST_GAP:
            close(reader, record)
            continue
        if is_same(record.stream, stream):
            found = record
        at += 1
    return found


cdef inline void close(Reader reader, Record* record) noexcept:
    cdef int at = 0
    while reader.open_records[at] != record:
        at += 1
    reader.open_count -= 1
    reader.open_records[at], record.state = reader.open_records[reader.open_count], CLOSED


cdef int assemble(Reader reader, Piece* piece, Name without_prefix, int kind, Name stream, Name arrival, list raws) except -1:
    """`raws` are the lines of the file, if Python has peeled them."""
    cdef Record* record = open_record_of(reader, stream, piece.index)
    if record and reader.joins.data.as_ints[record.state] >> kind & 1:
        if record.arrival.size != arrival.size or not arrival.size or memcmp(record.arrival.text, arrival.text, arrival.size) <= 0:
            piece.text = without_prefix
            join(reader, record, piece, raws)
            if kind == ENDS and record.state == IN_OBJECT:
                close(reader, record)
            return 0
    if kind == FILLER or kind == ENDS:
        return 0
    if record:
        close(reader, record)
    record = <Record*>allocate(reader, sizeof(Record))
    record[0] = Record(piece[0], &record.head, NULL, stream, arrival, piece.index, reader.serial, kind, reader.states.data.as_ints[kind], NULL)
    if raws is not None:
        reader.of_chunk.append(raws)
        record.raws = <PyObject*>raws
    if record.state != CLOSED:
        reader.open_records[reader.open_count] = record
        reader.open_count += 1
    if reader.first_record:
        reader.last_record.next = record
    else:
        reader.first_record = record
    reader.last_record = record
    while reader.first_record and reader.first_record.state == CLOSED:
        write_first(reader)
    return 0


cdef inline int join(Reader reader, Record* record, Piece* piece, list raws) except -1:
    cdef Piece* last = record.last
    record.last_index = piece.index
    if raws is not None or record.raws:
        if not record.raws:
            reader.of_chunk.append(raws_of(record))
            record.raws = <PyObject*>reader.of_chunk[len(reader.of_chunk) - 1]
        (<list>record.raws).extend(raws or [(piece.index, bytes_of(piece.raw))])
    elif last != &record.head and is_bare(last) and is_bare(piece) and follows(last.raw, piece.raw):
        last.raw.size = last.text.size = last.raw.size + 1 + piece.raw.size
    else:
        last.next = record.last = <Piece*>allocate(reader, sizeof(Piece))
        record.last[0] = piece[0]
    return 0


cdef inline bint is_bare(Piece* piece) noexcept:
    return piece.text.text == piece.raw.text and piece.text.size == piece.raw.size


cdef inline bint follows(Name above, Name below) noexcept:
    return above.text + above.size + 1 == below.text and below.text[-1] == 10


cdef list raws_of(Record* record):
    cdef Piece* piece = &record.head
    cdef list raws = []
    while piece:
        raws += enumerate(bytes_of(piece.raw).split(b"\n"), piece.index)
        piece = piece.next
    return raws


cdef Name text_of_record(Reader reader, Record* record) except *:
    cdef Piece* piece = record.head.next
    cdef size_t size = record.head.text.size
    if not piece:
        return record.head.text
    if not piece.next and follows(record.head.text, piece.text):
        return Name(record.head.text.text, size + 1 + piece.text.size)
    while piece:
        size, piece = size + 1 + piece.text.size, piece.next
    cdef char* out = put_name(spare(reader, size), b"", record.head.text)
    piece = record.head.next
    while piece:
        out, piece = put_name(out, b"\n", piece.text), piece.next
    return keep(reader, out)


cdef inline int note_records(Reader reader, int64_t index, size_t count) except -1:
    if reader.count + count > <size_t>len(reader.places):
        array.resize(reader.places, 2 * (reader.count + count))
    cdef uint64_t place = reader.first_place + index if index >= 0 and reader.has_places_in_order else reader.chunk.place_of(index)
    for _ in range(count):
        reader.places.data.as_ulonglongs[reader.count] = place
        reader.count += 1
    return 0


cdef int write_records(Reader reader, int64_t index, bytes records, size_t count) except -1:
    memcpy(reader.output.room(reader.used, len(records)), <char*>records, len(records))
    reader.used += len(records)
    return note_records(reader, index, count)


cdef int write_first(Reader reader) except -1:
    cdef Record* record = reader.first_record
    cdef int outcome = 0 if record.raws else interpret(reader, record)
    reader.first_record = record.next
    if outcome == UNRELATED and not (reader.has_found_an_id or reader.count) and reader.examples < MOST_EXAMPLES:
        reader.examples += 1
        outcome = 0
    if outcome == UNRELATED:
        reader.unrelated += 1
    elif not outcome:
        raws = <list>record.raws if record.raws else raws_of(record)
        records, count = reader.chunk.read(raws)
        write_records(reader, raws[0][0], records, count)
    return 0


cdef int write_text(Reader reader, Record* record) except -1:
    """Ends a record with the lines that it came from, if those are kept."""
    cdef Piece* piece = &record.head
    cdef Bytes p, stop, end
    cdef char* out
    cdef char* start = reader.output.room(reader.used, 3)
    reader.used += put(start, b"]\t") - start
    while piece and reader.keeps_text:
        start = out = reader.output.room(reader.used, 2 * piece.raw.size + 3)
        p, stop = piece.raw.text, piece.raw.text + piece.raw.size
        while True:
            end = <Bytes>memchr(p, 10, stop - p) if piece != &record.head else NULL
            if piece != &record.head:
                out[0], out[1] = 0, 1  # FOLD
                out += 2
            out = put_name(out, b"", Name(p, (end if end else stop) - p))
            if not end:
                break
            p = end + 1
        reader.used, piece = reader.used + (out - start), piece.next
    reader.output.room(reader.used, 1)[0] = 10
    reader.used += 1
    return note_records(reader, record.head.index, 1)


cdef int interpret(Reader reader, Record* record) except -1:
    """Gives BUILT, UNRELATED, or 0 if it declines."""
    cdef Name text = text_of_record(reader, record)
    cdef Peeled* line = &reader.peeled[record.serial & 1]
    cdef int outcome
    if text.size > LONGEST_RECORD // 2:
        return 0
    if line.serial != record.serial or (line.producer and line.stamp != reader.stamp):
        line = &reader.peeled[2]
        if not peel(reader, record.head.raw, line):
            return 0
    if reader.pattern is not None:
        outcome = from_pattern(reader, line)
    elif reader.twin is not None and starts_with(text.text, text.text + text.size, name_in(reader.twin_opening)):
        found = reader.twin(bytes_of(without_comma(text)), reader.keeps_text, reader.chunk.read_by_code)
        return 0 if found is None else write_records(reader, record.head.index, found[0], found[1]) + BUILT
    elif reader.is_all_code:
        return 0
    elif record.kind in (OBJECT_LINE, OPENS) or (line.producer and reader.shape in (ANY_SHAPE, ONLY_JSON)):
        outcome = from_json(reader, line, text)
    elif reader.shape == ONLY_JSON or record.kind == FRAME or (record.kind == HEADED and reader.is_json_log):
        return 0
    else:
        outcome = from_text(reader, line, text, record.kind == PAIRS or reader.shape == ONLY_LOGFMT)
    if outcome == BUILT:
        write_text(reader, record)
    return outcome


cdef int from_pattern(Reader reader, Peeled* line) except -1:
    cdef Values values
    if line.producer or not reader.pattern.matcher.find(line.text, line.text.text, True):
        return 0
    begin_record(reader)
    if not touch_fields(reader, reader.pattern, True):
        return 0
    values.roles = 0
    gather(reader, &values, reader.unknown, 0)
    merge(&line.values, &values)
    return build_merged(reader, line, reader.unknown, Name(line.text.text, 0), Name(line.text.text, 0), True)


cdef int from_json(Reader reader, Peeled* line, Name text) except -1:
    if not line.producer:
        line.text = text = trimmed(text.text, text.text + text.size)
        if text.text[0] != b"{" or line.depth >= MOST_WRAPPERS or peel_object(reader, line) != BARE or not line.producer:
            return 0
    if line.has_array and not line.own_roles & (ID_ROLES | 1 << TIME | 1 << START | 1 << END):
        return 0
    cdef Producer producer = <Producer>line.producer
    if not (line.values.roles & ID_ROLES or reader.names_the_id):
        if not gather_pairs(reader, &line.values, text, text.text, producer, ANY_IDS, NULL):
            return 0
    if (line.values.roles & ID_ROLES or reader.id_matcher is not None) and not fill_templates(reader, &line.values, producer):
        return 0
    return build_merged(reader, line, producer, text, Name(text.text, 0), True)


cdef int from_text(Reader reader, Peeled* line, Name text, bint is_logfmt) except -1:
    cdef Bytes end = <Bytes>memchr(text.text, 10, text.size)
    cdef Name first = without_end(Name(text.text, end - text.text) if end else text, b" \t\r")
    cdef Name below = without_end(Name(end + 1, text.text + text.size - end - 1), b" \t\r\n") if end else Name(text.text, 0)
    cdef Values values
    cdef Producer producer
    if line.producer:
        return 0
    cdef Stream stream = stream_of(reader, line)
    values.roles = 0
    if is_logfmt:
        begin_record(reader)
        if not read_logfmt(reader, first):
            return 0
        producer = producer_of_keys(reader, stream)
        if producer.is_wrapper or producer.is_code:
            producer = stream.guess
        gather(reader, &values, producer, 0)
        if not fill_templates(reader, &values, producer):
            return 0
    elif (producer := read_text(reader, &values, first, below, stream)) is None:
        return 0
    merge(&line.values, &values)
    cdef int outcome = build_merged(reader, line, producer, text, below, not is_logfmt)
    if outcome == UNRELATED and (memchr(line.text.text, 0, line.text.size) or reader.two_times.match(line.text)):
        return 0
    return outcome


cdef int build_merged(Reader reader, Peeled* line, Producer producer, Name text, Name below, bint is_searched) except -1:
    cdef Values* values = &line.values
    cdef Name id = Name(text.text, 0)
    if line.outer_roles >> ARRIVAL & 1:
        values.slots[ARRIVAL] = line.arrival
    if reader.id_matcher is not None and text.size:
        if reader.id_matcher.find(text, text.text, True) and reader.id_matcher.group(reader.id_group).text:
            id = reader.id_matcher.group(reader.id_group)
        values.roles &= ~<uint64_t>ID_ROLES
        fill(values, TRACE, id, &reader.by_option)
    elif not (is_searched or values.roles & ID_ROLES or reader.names_the_id):
        if not gather_pairs(reader, values, text, text.text, producer, ANY_IDS, NULL):
            return 0
    return build(reader, values, producer, below)
