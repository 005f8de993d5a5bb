# Which lines make one record, as `framing.py` and `envelopes.py` decide it for CRI and for stack traces.

cdef enum:
    LONGEST_TEXT = 999  # as in plans.py

cdef struct Framing:
    Minute* minute
    Name envelope_time
    bint is_wrapped
    bint has_piece[2]  # whether a line of stdout, or of stderr, is unfinished


cdef Bytes unwrap(Framing* framing, Bytes line, Bytes end) noexcept:
    """What a CRI envelope holds, if that is a whole line."""
    cdef Bytes space = <Bytes>memchr(line, 32, end - line)
    cdef Time time
    if not space or end - space < 9:
        return NULL
    cdef Name rest = Name(space, end - space)
    cdef bint is_error = skips(&rest, b" stderr "), was_piece = framing.has_piece[is_error]
    if not (is_error or skips(&rest, b" stdout ")):
        return NULL
    framing.envelope_time = Name(line, space - line)
    if not (read_iso(framing.envelope_time, framing.minute, &time) and line[10] == b"T" and line[19] != b","):
        framing.has_piece[is_error] = True  # It may be one.
        return NULL
    cdef int decimals = decimals_of(line, space - line), zone = space - line - 19 - decimals - (decimals > 0)
    framing.has_piece[is_error] = not (decimals <= 9 and zone in (1, 6) and skips(&rest, b"F "))
    return <Bytes>NULL if was_piece or framing.has_piece[is_error] else rest.text


cdef bint is_alone(Framing* framing, Bytes content, Bytes after, Bytes stop) noexcept:
    """Whether a text line starts a record, and so does the next."""
    cdef int64_t instant
    cdef Framing ahead = framing[0]
    cdef Bytes end = <Bytes>memchr(after, 10, stop - after) if framing.is_wrapped else stop
    if framing.has_piece[0] or framing.has_piece[1] or not read_time(content, stop, framing.minute, &instant):
        return False
    if after == stop or not end:
        return after == stop
    after = unwrap(&ahead, after, end) if framing.is_wrapped else after
    return after != NULL and read_time(after, stop, framing.minute, &instant) != NULL


cdef Bytes stack_end(Framing* framing, Bytes line, Bytes after, Bytes stop) noexcept:
    """Where the lines below a timed one end, before the next that is timed. Its plan says if they are one record."""
    cdef int64_t instant
    cdef Bytes end = NULL
    if read_time(line, stop, framing.minute, &instant):
        while after < stop and not read_time(after, stop, framing.minute, &instant):
            end = <Bytes>memchr(after, 10, stop - after)
            if not end or end - line > LONGEST_TEXT:
                return NULL
            after = end + 1
    return end
