# The twin of `text.py`. A function that gives None has declined.

cdef enum:
    MARK_WITHIN = 256
    FINDS_WITHIN = 300


cdef inline uint64_t marks_in(Stream stream, Name line) noexcept:
    """Gives the bits of the marked producers whose mark, as far as its first three bytes show, the line has."""
    cdef Bytes p = line.text
    cdef size_t size = min(line.size, MARK_WITHIN), at
    cdef uint64_t found = 0, last = 0, last_two = 0
    for at in range(size):
        found |= last_two & stream.marks[2][p[at]]
        last_two, last = last & stream.marks[1][p[at]], stream.marks[0][p[at]]
    return found | last_two & stream.marks[2][0] | last & stream.marks[1][0] & stream.marks[2][0]


cdef Producer read_text(Reader reader, Values* values, Name line, Name below, Stream stream):
    cdef Producer producer
    cdef Layout layout
    cdef uint64_t marks
    cdef Py_ssize_t at
    for producer in stream.likely:
        if (layout := fitting(reader, producer, line)) is not None:
            return producer if read_layout(reader, values, line, below, stream, producer, layout) else None
    marks = marks_in(stream, line)
    for at in range(len(stream.marked) if marks else 0):
        if marks >> min(at, 63) & 1:
            producer = <Producer>stream.marked[at]
            layout = fitting(reader, producer, line)
            if layout is not None and contains(Name(line.text, min(line.size, MARK_WITHIN)), name_in(producer.mark)):
                return producer if read_layout(reader, values, line, below, stream, producer, layout) else None
    for producer in stream.last:
        if (layout := fitting(reader, producer, line)) is not None:
            return producer if read_layout(reader, values, line, below, stream, producer, layout) else None
    return None


cdef int read_layout(
    Reader reader, Values* values, Name line, Name below, Stream stream, Producer producer, Layout layout
) except -1:
    cdef Bytes line_end = line.text + line.size, brace = NULL
    cdef Name message = layout.matcher.group(layout.message)
    cdef Pairs pairs
    cdef int fields
    begin_record(reader)
    if not touch_fields(reader, layout, True):
        return 0
    gather(reader, values, producer, 0)
    if layout.pairs and layout.matcher.group(layout.pairs).size:
        fields = reader.touched_count
        if not read_logfmt(reader, layout.matcher.group(layout.pairs)):
            return 0
        gather(reader, values, producer, fields)
        return fill_templates(reader, values, producer)
    fill_templates(reader, values, producer)
    cdef bint has_message = layout.message and message.text != NULL
    if not has_message:
        message = Name(layout.matcher.machine.marks[1], 0)
    cdef Bytes searched_from = message.text if values.roles & ID_ROLES else line.text
    cdef int wanted = BARE_PAIRS if values.roles & ID_ROLES else BARE_PAIRS | ANY_IDS
    if line.size and line_end[-1] == b"}":
        brace = <Bytes>memmem(message.text, line_end - message.text, b'{"', 2)
    pairs.count = 0
    if not gather_pairs(reader, values, Name(line.text, brace - line.text) if brace else line, searched_from, producer, wanted, &pairs):
        return 0
    if not values.roles & ID_ROLES and not gather_finds(reader, values, line, producer, &pairs):
        return 0
    if brace:
        if not values.roles & ID_ROLES and not gather_object(reader, values, Name(brace, line_end - brace), stream.guess):
            return 0
        if values.roles & ID_ROLES and reader.took_object == reader.stamp:
            message.size = min(message.size, <size_t>(brace - message.text))
        elif not gather_pairs(reader, values, line, brace, producer, wanted, &pairs):
            return 0
    if below.size and not values.roles & ID_ROLES:
        if not gather_pairs(reader, values, below, below.text, producer, ANY_IDS, NULL):
            return 0
    if has_message and has(values, MESSAGE) and is_same(values.slots[MESSAGE].meaning.key, Name(<Bytes>b"message", 7)):
        values.slots[MESSAGE].value = Value(without_pairs(reader, values, line, message, &pairs), STRING)
    return 1


cdef int gather_finds(Reader reader, Values* values, Name line, Producer producer, Pairs* pairs) except -1:
    cdef Producer finder = producer if producer.has_finds else reader.plain_text
    cdef Layout layout
    if finder.finds is None:
        finder.finds = new_layouts(reader, finder.known.finds)
    for layout in finder.finds:
        if layout.matcher.find(Name(line.text, min(line.size, FINDS_WITHIN)), line.text, True):
            begin_record(reader)
            if pairs.count == MOST_PAIRS or not touch_fields(reader, layout, True):
                return 0
            gather(reader, values, producer, 0)
            pairs.taken[pairs.count] = Pair(layout.matcher.machine.marks[0], layout.matcher.machine.marks[1], TRACE)
            pairs.count += 1
            break
    return 1


cdef int gather_object(Reader reader, Values* values, Name text, Producer producer) except -1:
    """Notes in `took_object` if it takes the keys."""
    cdef Values alone
    if not read_object(reader, text, MOST_WRAPPERS - 1):
        return not reader.consultant.is_object(bytes_of(text))
    alone.roles = 0
    gather(reader, &alone, producer, 0)
    if alone.roles & ID_ROLES:
        gather(reader, values, producer, 0)
        reader.took_object = reader.stamp
    return 1


cdef inline Name trimmed(Bytes start, Bytes stop) noexcept:
    while start < stop and start[0] in b" \t":
        start += 1
    while start < stop and stop[-1] in b" \t":
        stop -= 1
    return Name(start, stop - start)


cdef inline char* put_words(char* out, char* first, Name words) noexcept:
    return put_name(put(out, b" ") if out > first else out, b"", words) if words.size else out


cdef Name without_pairs(Reader reader, Values* values, Name line, Name message, Pairs* pairs) except *:
    cdef Bytes at = message.text, stop = at + message.size, first, last
    cdef char* start = NULL
    cdef char* out = NULL
    cdef Pair pair
    cdef int index, to
    for index in range(1, pairs.count):
        pair, to = pairs.taken[index], index
        while to and pairs.taken[to - 1].start > pair.start:
            pairs.taken[to] = pairs.taken[to - 1]
            to -= 1
        pairs.taken[to] = pair
    for index in range(pairs.count):
        first, last = pairs.taken[index].start, pairs.taken[index].stop
        if pairs.taken[index].role == REQUEST and (has(values, TRACE) or has(values, TRACEPARENT)):
            continue
        if first > line.text and first[-1] == b"[" and last < line.text + line.size and last[0] == b"]":
            first, last = first - 1, last + 1
        if first < at or last > stop:
            continue
        if (first == at or first[-1] in b" \t") and (last == stop or last[0] in b" \t"):
            if not start:
                start = out = spare(reader, message.size + MOST_PAIRS)
            out, at = put_words(out, start, trimmed(at, first)), last
    if out == start:
        return trimmed(at, stop)
    return keep(reader, put_words(out, start, trimmed(at, stop)))


cdef inline int fill_templates(Reader reader, Values* values, Producer producer) except -1:
    """Makes a message and a name of any templates, while the record's keys are at hand."""
    if has(values, TEMPLATE) and not has(values, MESSAGE):
        fill(values, MESSAGE, filled(reader, producer, False, text_in(values, TEMPLATE)), &reader.by_option)
    if len(producer.call_template):
        fill(values, CALL, filled(reader, producer, True, name_in(producer.call_template)), &reader.by_option)
    return not reader.is_spent
