# From a call's attributes and events, as JSON, to those of OTLP. Each function gives NULL if it declines.

cdef tuple ERROR_LEVEL_NAMES = tuple([level.encode() for level in ERROR_LEVELS])


cdef inline char* close_list(char* out) noexcept:
    """Each item has a comma after it."""
    return put(out - ((out - 1)[0] == b","), b"]")


cdef inline size_t digits_from(Name text, size_t at) noexcept:
    cdef size_t first = at
    while at < text.size and is_digit(text.text[at]):
        at += 1
    return at - first


cdef char* put_numeric(char* out, Name* rest) noexcept:
    """Only a number that stays as it is spelled."""
    cdef Name number = rest[0]
    skips(rest, b"-")
    cdef size_t whole = digits_from(rest[0], 0)
    cdef size_t decimals = digits_from(rest[0], whole + 1) if whole < rest.size and rest.text[whole] == b"." else 0
    cdef size_t size = whole + decimals + (decimals > 0)
    cdef bint is_tiny = starts_with(rest.text, rest.text + rest.size, Name(<Bytes>b"0.0000", 6))
    if not whole or whole + decimals > (15 if decimals else 18) or is_tiny:
        return NULL
    if (decimals > 1 and rest.text[size - 1] == b"0") or (not decimals and rest.text[0] == b"0" and number.size > rest.size):
        return NULL
    rest[0] = Name(rest.text + size, rest.size - size)
    number.size -= rest.size
    return put_name(out, b'"doubleValue":', number) if decimals else put(put_name(out, b'"intValue":"', number), b'"')


cdef char* put_kept(char* out, Name* rest, const char* taken) noexcept:
    """Any attributes, unless a key starts like one that is `taken`."""
    cdef Name key
    if not has_key(rest, b'"attributes":{'):
        return out
    while has_key(rest, b'"'):
        key = take_json_text(rest)
        out = put(put_name(out, b'{"key":"', key), b'","value":{')
        if skips(&key, taken) or not skips(rest, b":"):
            return NULL
        if skips(rest, b'"'):
            out = put(put_name(out, b'"stringValue":"', take_json_text(rest)), b'"')
        elif skips(rest, b"true"):
            out = put(out, b'"boolValue":true')
        elif skips(rest, b"false"):
            out = put(out, b'"boolValue":false')
        else:
            out = put_numeric(out, rest)
        if not out:
            return NULL
        out = put(out, b"}},")
    return out if skips(rest, b"}") else NULL


cdef inline bint is_error(Name level) noexcept:
    for error_level in ERROR_LEVEL_NAMES:
        if is_same(level, name_in(error_level)):
            return True
    return False


cdef char* put_events(char* out, Name* rest, Minute* minute, Name* reason) noexcept:
    """From after their opening bracket. An empty `reason` becomes the message of the first error."""
    cdef Name time, level, message
    cdef int64_t instant = -1
    out = put(out, b',"events":[')
    while has_key(rest, b'{"time":"'):
        time = take_json_text(rest)
        if read_time(time.text, time.text + time.size, minute, &instant) != time.text + time.size:
            return NULL
        instant = nanoseconds_of(time.text, time.size, instant)
        if instant < 0 or not skips(rest, b',"level":"'):
            return NULL
        level = take_json_text(rest)
        if not skips(rest, b',"message":"'):
            return NULL
        message = take_json_text(rest)
        if reason and not reason.size and is_error(level):
            reason[0] = message
        out = put_name(put_number(out, b'{"timeUnixNano":"', instant), b'","name":"', message)
        out = put(out, b'","attributes":[')
        if level.size:
            out = put(put_name(out, b'{"key":"level","value":{"stringValue":"', level), b'"}},')
        out = put_kept(out, rest, b"level")
        if not out or not skips(rest, b"}"):
            return NULL
        out = put(close_list(out), b"},")
    return close_list(out) if skips(rest, b"]") else NULL
