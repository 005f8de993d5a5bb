# From a line of JSON or logfmt to its keys and values. Each function gives NULL or False if it is not ordinary.

cdef enum:
    MOST_VALUES = 200
    DEEPEST = 20
    LONGEST_LINE = 30000

cdef enum Kind:
    ABSENT, STRING, INTEGER, DECIMAL, TRUE, FALSE, OTHER

cdef struct Value:
    Name text  # without its quotes and escapes
    Kind kind

cdef struct Record:
    Value values[MOST_VALUES]
    Name markup[MOST_VALUES + 1]  # what JSON had before each value, and after the last
    Bytes markup_start
    int count
    char keys[2 * LONGEST_LINE]  # each followed by 1, or by 2 for an object, which ends with 3
    char spare[2 * LONGEST_LINE]  # for values that are not in the line as they stand
    char* keys_end
    char* spare_end

cdef unsigned char[256] IS_PLAIN = [b >= 32 and b not in b'"\\' for b in range(256)]
cdef unsigned char[256] IS_IN_KEY = [chr(b).isascii() and (chr(b).isalnum() or b in b"_.@-") for b in range(256)]
cdef unsigned char[256] UNESCAPED = [dict(zip(b'btnfr"\\/', b'\b\t\n\f\r"\\/')).get(b, 0) for b in range(256)]
cdef unsigned char[256] IS_IN_ID = [(48 <= b <= 57) + 2 * (97 <= b <= 102) + 4 * (b == 45) for b in range(256)]
cdef signed char[256] HEX = [int(chr(b), 16) if b in b"0123456789abcdefABCDEF" else -1 for b in range(256)]


cdef inline Bytes skip_spaces(Bytes p) noexcept:
    while p[0] == b" ":
        p += 1
    return p


cdef inline Bytes skip_plain(Bytes p, Bytes stop) noexcept:
    cdef uint64_t found
    while stop - p >= 8:
        found = escaped_in_json(word_at(p))
        if found:
            return p + first_in(found)
        p += 8
    while IS_PLAIN[p[0]]:
        p += 1
    return p


cdef inline Bytes skip_digits(Bytes p) noexcept:
    """From 1 to 30 of them."""
    cdef Bytes first = p
    while is_digit(p[0]):
        p += 1
    return p if 0 < p - first <= 30 else NULL


cdef inline int read_code(Bytes p) noexcept:
    cdef int code = 0, at
    for at in range(2, 6):
        if p[0] != b"\\" or p[1] != b"u" or HEX[p[at]] < 0:
            return -1
        code = code << 4 | HEX[p[at]]
    return code


cdef Bytes read_escape(Bytes p, Record* record) noexcept:
    cdef int code = UNESCAPED[p[1]] if UNESCAPED[p[1]] else read_code(p), size, at
    if code < 0 or 0xDC00 <= code < 0xE000:
        return NULL
    p += 6 if p[1] == b"u" else 2
    if 0xD800 <= code < 0xDC00:
        if not 0xDC00 <= read_code(p) < 0xE000:
            return NULL
        code = 0x10000 + (code - 0xD800 << 10) + read_code(p) - 0xDC00
        p += 6
    size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    for at in reversed(range(1, size)):
        record.spare_end[at] = 0x80 | code & 63
        code >>= 6
    record.spare_end[0] = code | (0xF00 >> size & 0xFF if size > 1 else 0)
    record.spare_end += size
    return p


cdef inline Bytes read_string(Bytes p, Bytes stop, Record* record, Value* value) noexcept:
    """From after its opening quote."""
    cdef Bytes end = skip_plain(p, stop)
    value[0] = Value(Name(p, end - p), STRING)
    return end + 1 if end[0] == b'"' else read_escaped(p, end, stop, record, value)


cdef Bytes read_escaped(Bytes p, Bytes end, Bytes stop, Record* record, Value* value) noexcept:
    """For a string that is plain up to `end`."""
    cdef char* first = record.spare_end
    while end[0] == b"\\":
        record.spare_end = put_name(record.spare_end, b"", Name(p, end - p))
        p = read_escape(end, record)
        if not p:
            return NULL
        end = skip_plain(p, stop)
    record.spare_end = put_name(record.spare_end, b"", Name(p, end - p)) + 1
    (record.spare_end - 1)[0] = 0
    value.text = Name(<Bytes>first, record.spare_end - 1 - first)
    return end + 1 if end[0] == b'"' else NULL


cdef inline Bytes read_number(Bytes p, Value* value) noexcept:
    cdef Bytes first = p + (p[0] == b"-")
    cdef Bytes end = skip_digits(first)
    if not end or (first[0] == b"0" and end - first > 1):
        return NULL
    value.kind = DECIMAL if end[0] == b"." else INTEGER if end - first < 20 and (first == p or first[0] != b"0") else OTHER
    end = skip_digits(end + 1) if end[0] == b"." else end
    if end and end[0] in b"eE":
        first, value.kind = end + 1 + (end[1] in b"+-"), OTHER
        end = skip_digits(first)
        end = end if end and end - first <= 3 else NULL
    value.text = Name(p, end - p if end else 0)
    return end


cdef Bytes read_value(Bytes p, Bytes stop, Record* record, Value* value, int depth) noexcept:
    """Any but an object whose keys count."""
    cdef Name rest = Name(p, stop - p)
    cdef Value item
    if p[0] == b'"':
        return read_string(p + 1, stop, record, value)
    if is_digit(p[0]) or p[0] == b"-":
        return read_number(p, value)
    value[0] = Value(Name(p, 4 + (p[0] == b"f")), TRUE if p[0] == b"t" else FALSE if p[0] == b"f" else ABSENT if p[0] == b"n" else OTHER)
    if skips(&rest, b"null") or skips(&rest, b"true") or skips(&rest, b"false"):
        return rest.text
    if p[0] == b"{":
        return read_object(p, stop, record, depth + 1, False)
    if p[0] != b"[" or depth >= DEEPEST:
        return NULL
    p = skip_spaces(p + 1)
    if p[0] == b"]":
        return p + 1
    while True:
        p = read_value(p, stop, record, &item, depth + 1)
        p = skip_spaces(p) if p else NULL
        if not p or p[0] != b",":
            return p + 1 if p and p[0] == b"]" else NULL
        p = skip_spaces(p + 1)


cdef Bytes read_object(Bytes p, Bytes stop, Record* record, int depth, bint counts) noexcept:
    cdef Bytes end
    cdef Value other
    p = skip_spaces(p + 1)
    if p[0] == b"}" or depth > DEEPEST:
        return p + 1 if p[0] == b"}" else NULL
    while p[0] == b'"' and record.count < MOST_VALUES:
        end = skip_plain(p + 1, stop)
        if counts:
            record.keys_end = put_name(record.keys_end, b"", Name(p + 1, end - p - 1))
        p = skip_spaces(end + 1) if end[0] == b'"' else end
        if p[0] != b":":
            return NULL
        p = skip_spaces(p + 1)
        if not counts:
            p = read_value(p, stop, record, &other, depth)
        elif p[0] == b"{":
            record.keys_end = put(record.keys_end, b"\2")
            p = read_object(p, stop, record, depth + 1, True)
            record.keys_end = put(record.keys_end, b"\3")
        else:
            record.keys_end = put(record.keys_end, b"\1")
            record.markup[record.count] = Name(record.markup_start, p - record.markup_start)
            record.markup_start = p = read_value(p, stop, record, &record.values[record.count], depth)
            record.count += 1
        p = skip_spaces(p) if p else NULL
        if not p or p[0] != b",":
            return p + 1 if p and p[0] == b"}" else NULL
        p = skip_spaces(p + 1)
    return NULL


cdef inline bint read_json(Bytes p, Bytes stop, Record* record) noexcept:
    record.markup_start = p
    p = read_object(p, stop, record, 0, True) if p[0] == b"{" else NULL
    if p == NULL or skip_spaces(p) != stop:
        return False
    record.markup[record.count] = Name(record.markup_start, stop - record.markup_start)
    return True


cdef inline bint read_values(Bytes p, Bytes stop, Record* record) noexcept:
    """For a line that differs from the last of `read_json` only in its plain values."""
    cdef int at
    for at in range(record.count):
        if not starts_with(p, stop, record.markup[at]):
            return False
        p += record.markup[at].size
        if p[0] == b'"':
            p = read_string(p + 1, stop, record, &record.values[at])
        else:
            p = <Bytes>NULL if p[0] in b"{[" else read_value(p, stop, record, &record.values[at], 0)
        if not p:
            return False
    return is_same(Name(p, stop - p), record.markup[record.count])


cdef bint read_logfmt(Bytes p, Bytes stop, Record* record) noexcept:
    cdef Bytes first
    while p < stop and record.count < MOST_VALUES:
        first = p
        while IS_IN_KEY[p[0]]:
            p += 1
        if p == first or p[0] != b"=" or p[1] == b"'":
            return False
        record.keys_end = put(put_name(record.keys_end, b"", Name(first, p - first)), b"\1")
        first = p = p + 1
        if p[0] == b'"':
            p = read_string(p + 1, stop, record, &record.values[record.count])
        else:
            while 32 < p[0] < 127:
                p += 1
            record.values[record.count] = Value(Name(first, p - first), STRING)
        if not p or (p < stop and p[0] != b" "):
            return False
        record.count += 1
        p = skip_spaces(p)
    return p == stop and record.count > 1


cdef bint read_shape(Bytes p, Bytes stop, Record* record) noexcept:
    """In place of its keys, a text line with each digit as 0, and each long id in hex as bytes of 1."""
    cdef Py_ssize_t size = stop - p, at, run = 0, dashes = 0
    cdef unsigned char c, is_odd = 0, has_letter
    cdef char* keys = record.keys
    for at in range(size):
        c = p[at]
        is_odd |= (c < 32) & (c != 9) & (c != 10)
        keys[at] = 48 if <unsigned char>(c - 48) < 10 else c
    at = 0
    while at + 16 <= size:  # No id fits before a byte that is in none, so most are never looked at.
        run = at + 15
        while run >= at and IS_IN_ID[p[run]]:
            run -= 1
        if run >= at:
            at = run + 1
            continue
        run, has_letter, dashes = at, 0, 0
        while IS_IN_ID[p[at]] & 3 or (p[at] == 45 and dashes < 4 and at - run == 8 + 5 * dashes):
            has_letter, dashes, at = has_letter | IS_IN_ID[p[at]] & 2, dashes + (p[at] == 45), at + 1
        if has_letter and (at - run == 36 if dashes else at - run >= 16):
            for run in range(run, at):
                keys[run] = 45 if p[run] == 45 else 1
        at += 1
    if is_odd:
        return False
    record.keys_end = <char*>record.keys + size
    return True
