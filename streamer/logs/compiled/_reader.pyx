# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The log interpreter in Cython (the *kernel*): from ordinary lines to the span records that `records/` would make.

The kernel knows no producer, key, level or spelling of a time. It runs the definitions' patterns, and asks the
*consultant*, a Python object from `consultant.py`, what each new key or value means. It rejects nothing. When it is not
sure of a line or a record it *declines*, and Python reads that one.

A *record* is one entry of a log, which may have several lines, as a stack trace does. A *span record* is a line of
output (see `traces/spans.py`). A line's *index* counts from the chunk's first line, and is negative for a line that was
carried over from an earlier chunk. Its *place* is a number that says where it is in the whole input. A `Name` is a
byte slice: a pointer to any bytes, with their size. To *peel* a line is to take off its *wrappers*, such as the
prefix or JSON object that Docker puts around it, and its *arrival* is the time that those give it. A record is
*unrelated* if it has no id. `state.pxi` defines the other terms.

This file splits a chunk into lines, and writes the span records in order. In between, `unwrapping.pxi` takes the
wrappers off each line, `assembling.pxi` groups lines into records, `interpreting.pxi` finds a record's values, and
`building.pxi` makes a span record of them.

A function with an `except` clause gives that value only with an exception, unless its docstring says otherwise.
"""

cimport cython
from cpython cimport array
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.ref cimport PyObject
from libc.stdint cimport uint16_t, uint32_t, uint64_t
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

cdef array.array U64 = array.array("Q")

include "../../engine/kernels/writing.pxi"
include "../../engine/kernels/growing.pxi"
include "../../engine/kernels/instants.pxi"
include "../../engine/kernels/names.pxi"
include "json.pxi"
include "times.pxi"
include "matching.pxi"
include "state.pxi"
include "unwrapping.pxi"
include "gathering.pxi"
include "text.pxi"
include "clock.pxi"
include "ids.pxi"
include "building.pxi"

cdef enum:  # the kinds of lines, in the order of KINDS in records/assembling.py
    OBJECT_LINE  # a line of JSON
    SINGLE  # a whole record, which no later line joins
    OPENS  # the first line of an indented JSON object
    ENDS  # the last line of an indented JSON object
    PAIRS  # logfmt
    DATED  # starts with a time
    TIMED  # has a time near its start
    HEADED  # has a level or an id, but no time
    REPEATS  # has a prefix that its producer puts on the later lines of a record
    FRAME  # a frame of a stack trace
    STACK_LINE  # any other line that may belong to a stack trace
    FILLER  # is blank, or has only an array's punctuation
    PLAIN  # any other line

cdef enum:  # the first two states of a record, as in records/assembling.py
    CLOSED  # No more lines may join it.
    IN_OBJECT  # It is an indented JSON object whose last line has not come yet.

cdef enum:  # what --format demands of every record, numbered as in `Consultant.shape`
    ANY_SHAPE, ONLY_JSON, ONLY_LOGFMT, ONLY_TEXT

cdef enum:
    LONGEST_GAP = 100  # how many lines apart two successive lines of one record may be
    LONGEST_RECORD = 16 << 20  # in bytes, as MAX_RECORD_BYTES in engine/records.py
    # Until a file has had an id, Python reads this many of each chunk's records that have none. It picks one of them as
    # the example to show to the user.
    MOST_EXAMPLES = 50
    MOST_ANSWERS = 50000  # With more in `Reader.answers`, most are dropped before the next chunk.

include "assembling.pxi"
include "interpreting.pxi"


cdef int set_up(Reader reader, consultant) except -1:
    """Copies the consultant's settings into a new reader, and makes the reader's producers and matchers."""
    reader.consultant = consultant
    reader.alive = []
    reader.blocks = []
    reader.producers = {}
    reader.answers = {}
    reader.node_count = FIRST_NODE
    reader.meaning_count = NO_MEANINGS + 1
    reader.meanings[NO_MEANINGS].role = -1  # This role ends a list, so the list at NO_MEANINGS is empty.
    reader.keeps_incomplete = consultant.keeps
    reader.has_id_option = consultant.has_id_option
    reader.shape = consultant.shape
    reader.has_zone = consultant.has_zone
    reader.has_time_format = consultant.has_time_format
    reader.time_unit = consultant.time_unit
    reader.has_guesses_by_service = consultant.has_guesses_by_service
    reader.is_all_code = consultant.is_all_code
    reader.is_json_log = consultant.is_json_log
    reader.twin, reader.twin_opening = consultant.twin
    reader.kept_count = len(consultant.kept_keys)
    assert KEPT + reader.kept_count <= MOST_ROLES and consultant.first_kept_role == KEPT
    for index, key in enumerate(consultant.kept_keys):
        reader.kept_keys[index] = name_in(key)
    rules = consultant.rules
    reader.unknown, reader.plain_text = producer_for(reader, rules.unknown), producer_for(reader, rules.plain_text)
    reader.prefixes = [producer_for(reader, wrapper) for wrapper in rules.prefixes]
    reader.usual_candidates = new_candidates(reader, "")
    reader.kind_matchers = [Matcher(source) for source in consultant.kind_sources]
    reader.kinds, reader.joins, reader.states = consultant.kinds, consultant.joins, consultant.states
    reader.like_an_object, reader.like_a_record, reader.two_times, reader.traceparent = map(
        Matcher, consultant.other_sources
    )
    if rules.job.id:
        reader.id_matcher, reader.id_group = Matcher(rules.job.id), consultant.id_group
    if rules.job.pattern is not None:
        reader.pattern = new_layout(reader, rules.job.pattern, consultant.pattern_fields)
    read_minute(b"2000-01-01T00:00", &reader.minute)  # The cache of the last minute must start with a valid one.
    return 0


cdef tuple read_chunk(Reader reader, chunk, list carried, bytes data, list held, bint keeps_text):
    """Reads the carried lines and then those of `data`. `Reader.read` describes the arguments and the result."""
    cdef Bytes line = data, stop = line + len(data), end
    cdef int64_t index = 0, next_held = held[0] if held else -1
    cdef Py_ssize_t held_count = 0
    cdef bint is_ascii = True  # until the first byte that is not ASCII, when all of `data` is checked as UTF-8
    begin_chunk(reader, chunk, len(data) * (2 if keeps_text else 1), keeps_text)  # Kept text about doubles the output.
    # Byte 27 is ESC, which starts an ANSI colour code.
    reader.has_escape_byte = any([27 in raw for _, raw in carried])
    reader.is_valid_utf8 = False  # This makes `peel` check each carried line by itself.
    for carried_index, raw in carried:
        take_line(reader, name_in(raw), carried_index)
    reader.is_valid_utf8 = True
    while line < stop:
        end = line
        while True:  # Find the line's end, and on the way note any ESC and the first byte that is not ASCII.
            end = next_control_or_wide(end, stop) if is_ascii else next_below(end, stop, 32)  # 32 is a space.
            if end == stop or end[0] in b"\r\n":
                break
            if end[0] == 27:  # ESC
                reader.has_escape_byte = True
            elif end[0] >= 128:  # not ASCII
                is_ascii = False
                reader.is_valid_utf8 = is_utf8(data)
            end += 1
        if line - <Bytes>data == next_held:  # This line is carried on to the next chunk. -1 means that no more are.
            held_count += 1
            next_held = held[held_count] if held_count < len(held) else -1
        else:
            take_line(reader, Name(line, end - line), index)
        # A line ends in CR LF, or in either alone.
        line = end + 2 if end[0] == b"\r" and end[1] == b"\n" else end + 1
        index += 1
    for described in chunk.unfinished():  # lines that a wrapper split into parts, and whose last part never came
        take_pythons_line(reader, described)
    while reader.first_record:
        write_first(reader)
    array.resize(reader.places, reader.count)
    result = reader.output.finish(reader.used), reader.places, index, reader.unrelated
    if reader.count:  # A span record was written, so this file has had an id.
        reader.file_with_ids = chunk.context
    reader.output = reader.chunk = reader.of_chunk = reader.places = None
    del reader.blocks[4:]  # A few blocks are kept for the next chunk.
    return result


cdef inline Bytes next_control_or_wide(Bytes p, Bytes stop) noexcept:
    """Finds the first byte that is a control character or is not ASCII, or gives `stop`."""
    cdef int offset
    while stop - p >= 16:
        offset = first_control_or_wide(p)
        if offset < 16:
            return p + offset
        p += 16
    while p < stop and 32 <= p[0] < 128:
        p += 1
    return p


cdef int begin_chunk(Reader reader, chunk, size_t output_size, bint keeps_text) except -1:
    """Resets the reader for a new chunk. `output_size` is a first guess, in bytes, at the size of its span records."""
    if len(reader.answers) > MOST_ANSWERS:
        # Nodes and candidates stay, because asking again would give them new numbers.
        reader.answers = {key: found for key, found in reader.answers.items() if key[0] in (ASK_NODE, ASK_CANDIDATES)}
        memset(reader.memo, 0, sizeof(Remembered) << MEMO_BITS)
    reader.chunk = chunk
    reader.service = chunk.service
    reader.file_number = chunk.file_number
    reader.keeps_text = keeps_text
    reader.output = Growing(output_size + 4096)
    reader.places = array.clone(U64, 1024, False)  # False: it is not filled with zeros.
    reader.of_chunk = []
    reader.used = reader.count = reader.unrelated = reader.examples = reader.open_count = 0
    reader.has_waiting_pieces = False
    reader.first_record = NULL
    reader.last_record = NULL
    reader.has_found_an_id = reader.file_with_ids == chunk.context
    reader.has_places_in_order = chunk.first_place is not None
    reader.first_place = chunk.first_place or 0
    reader.block = -1  # `next_block` then moves to the first block of scratch memory.
    return next_block(reader, BLOCK_BYTES)


cdef int take_line(Reader reader, Name raw, int64_t index) except -1:
    """Takes the wrappers off one line, in Python if need be, and adds the line to a record."""
    if not reader.first_record:  # No record waits, so nothing points into the scratch memory, and it is reused.
        if reader.block:
            reader.block = -1
            next_block(reader, BLOCK_BYTES)
        reader.spare = PyByteArray_AS_STRING(reader.blocks[0])
    reader.serial += 1
    cdef Peeled* line = &reader.peeled[reader.serial & 1]  # The line before this one stays in the other entry.
    if not peel(reader, raw, line):
        line.serial = 0  # No record has this serial, so the half-peeled line will not be used.
        described = reader.chunk.feed(index, bytes_of(raw))
        reader.has_waiting_pieces = reader.chunk.has_waiting_pieces
        return take_pythons_line(reader, described) if described else 0
    line.serial = reader.serial
    cdef Piece piece = Piece(raw, line.text, index, NULL)  # No piece follows it yet.
    cdef Name arrival = line.arrival.value.text if line.outer_roles >> ARRIVAL & 1 else Name(NULL, 0)
    cdef Name without_prefix = line.text
    cdef int kind = kind_of(reader, line.text, &without_prefix)
    return assemble(reader, &piece, without_prefix, kind, line.stream, arrival, None)  # None: Python did not peel it.


cdef int take_pythons_line(Reader reader, tuple described) except -1:
    """Adds to a record a line that Python has peeled. `described` is as `ChunkConsultant.feed` gives it."""
    kind, stream, arrival, raws = described  # `raws` has the (index, bytes) of each part that the line was joined from.
    # Python will read the whole record from `raws`, so the piece needs no text, and only the index of the last part.
    cdef Piece piece = Piece(Name(NULL, 0), Name(NULL, 0), raws[len(raws) - 1][0], NULL)
    return assemble(
        reader, &piece, piece.text, kind, reserved_copy(reader, stream), reserved_copy(reader, arrival), raws
    )


cdef inline int note_records(Reader reader, int64_t index, size_t count) except -1:
    """Counts `count` new span records, and gives each the place of the line at `index`."""
    if reader.count + count > <size_t>len(reader.places):
        array.resize(reader.places, 2 * (reader.count + count))
    cdef uint64_t place
    if index >= 0 and reader.has_places_in_order:
        place = reader.first_place + index
    else:
        place = reader.chunk.place_of(index)
    for _ in range(count):
        reader.places.data.as_ulonglongs[reader.count] = place
        reader.count += 1
    return 0


cdef int write_records(Reader reader, int64_t index, bytes records, size_t count) except -1:
    """Appends `count` finished span records, made from the record that starts at line `index`. Gives 0."""
    memcpy(reader.output.room(reader.used, len(records)), <char*>records, len(records))
    reader.used += len(records)
    return note_records(reader, index, count)


cdef int write_first(Reader reader) except -1:
    """Takes the oldest record off the queue, and writes its span records. Python reads it if the kernel declines."""
    cdef Record* record = reader.first_record
    # An outcome of 0 leaves the record to Python. A record has `raws` if Python had to peel any of its lines.
    cdef int outcome = 0 if record.raws else interpret(reader, record)
    reader.first_record = record.next
    # While the file has had no id, in earlier chunks or in this one, Python must see some records: see MOST_EXAMPLES.
    if outcome == UNRELATED and not (reader.has_found_an_id or reader.count) and reader.examples < MOST_EXAMPLES:
        reader.examples += 1
        outcome = 0
    if outcome == UNRELATED:
        reader.unrelated += 1
    elif not outcome:
        raws = <list>record.raws if record.raws else raws_of(record)
        records, count, first_index = reader.chunk.read(raws)
        write_records(reader, first_index, records, count)
    return 0


cdef int write_text(Reader reader, Record* record) except -1:
    """Ends the span record that `build` began: a bracket, a tab, the original lines if they are kept, and a newline."""
    cdef Piece* piece = &record.head
    cdef Bytes p, stop, end
    cdef char* out
    cdef char* start = reader.output.room(reader.used, 3)
    reader.used += put(start, b"]\t") - start
    while piece and reader.keeps_text:
        # Each line end becomes two bytes, and two more come before the piece.
        start = out = reader.output.room(reader.used, 2 * piece.raw.size + 3)
        p, stop = piece.raw.text, piece.raw.text + piece.raw.size
        while True:  # The head is always one line, but a later piece may be several.
            end = <Bytes>memchr(p, b"\n", stop - p) if piece != &record.head else NULL
            if piece != &record.head:
                out[0], out[1] = 0, 1  # FOLD of engine/records.py, which stands for a line end
                out += 2
            out = put_name(out, b"", Name(p, (end if end else stop) - p))
            if not end:
                break
            p = end + 1
        reader.used += out - start
        piece = piece.next
    reader.output.room(reader.used, 1)[0] = b"\n"
    reader.used += 1
    return note_records(reader, record.head.index, 1)
