# Reading a line. Each function returns where it stopped, or NULL if the text is not ordinary.
# They stop at the first byte out of place, so at the latest at the NUL that ends a bytes object.

# For each byte: 1 if JSON takes it as it is 2 if it is a part of a wider letter. A space is not PLAIN.
cdef unsigned char[256] IN_TEXT = [2 if b > 127 else int(b >= 32 and b not in b'"\\') for b in range(256)]
cdef unsigned char[256] PLAIN = [2 if b > 127 else int(b > 32 and b not in b'"\\') for b in range(256)]


cdef inline Bytes skip_blanks(Bytes p) noexcept:
    while p[0] in b" \t":
        p += 1
    return p


cdef inline Bytes skip_word(Bytes p, int plain) noexcept:
    while PLAIN[p[0]] & plain:
        p += 1
    return p


cdef inline Bytes take_field(Span* span, Field* field, Bytes p, Bytes end) noexcept:
    """Notes a field that blanks must follow."""
    if end == NULL or end == p or end[0] not in b" \t":
        return NULL
    field[0] = Field(p - span.line, end - p)
    return skip_blanks(end + 1)


cdef Bytes read_span(Bytes p, Bytes stop, int plain, Minute* minute, Span* span) noexcept:
    span.line, span.details, span.flags = p, Field(0, 0), 0
    p = skip_blanks(p)
    p = take_field(span, &span.start, p, read_time(p, stop, minute, &span.began))
    if p:
        p = take_field(span, &span.end, p, read_time(p, stop, minute, &span.ended))
    if p:
        p = take_field(span, &span.trace, p, skip_word(p, plain))
    if p:
        p = take_field(span, &span.service, p, skip_word(p, plain))
    if not p:
        return NULL
    cdef Bytes end = skip_word(p, plain), arrow = p + 1
    while end - arrow > 2 and (arrow[0] != b"-" or arrow[1] != b">"):
        arrow += 1
    if end - arrow <= 2:
        return NULL
    span.caller = Field(p - span.line, arrow - p)
    span.span = Field(arrow + 2 - span.line, end - arrow - 2)
    p = skip_blanks(end)
    return p if p[0] in b"\r\n" and p - span.line <= LONGEST_ORDINARY_LINE else NULL


cdef inline Bytes skip_text(Bytes p, int plain) noexcept:
    while IN_TEXT[p[0]] & plain:
        p += 1
    return p


cdef inline Bytes take_string(Span* span, Field* field, Bytes p, Bytes end) noexcept:
    """Notes a JSON string that another must follow."""
    if end == NULL or end == p or end[0] != b'"' or end[1] != b"," or end[2] != b'"':
        return NULL
    field[0] = Field(p - span.line, end - p)
    return end + 3


cdef Bytes read_extracted(Bytes p, Bytes stop, int plain, Minute* minute, Span* span) noexcept:
    """For a record that `spans.make_records` wrote."""
    span.line, span.flags = p, 0
    if p[1] != b"[":
        return NULL
    p += 2
    while is_digit(p[0]) and span.flags < 1000:
        span.flags = span.flags * 10 + p[0] - 48
        p += 1
    if p[0] != b"," or p[1] != b'"':
        return NULL
    p = take_string(span, &span.start, p + 2, read_time(p + 2, stop, minute, &span.began))
    if p:
        p = take_string(span, &span.end, p, read_time(p, stop, minute, &span.ended))
    if p:
        p = take_string(span, &span.trace, p, skip_text(p, plain))
    if p:
        p = take_string(span, &span.service, p, skip_text(p, plain))
    if p:
        p = take_string(span, &span.caller, p, skip_text(p, plain))
    if not p:
        return NULL
    cdef Bytes end = skip_text(p, plain)
    cdef Bytes line_end = <Bytes>memchr(end, 10, stop - end)
    cdef Bytes tab = <Bytes>memchr(end, 9, line_end - end) if line_end else NULL
    if end[0] != b'"' or not tab or tab - end < 2 or tab - span.line > LONGEST_ORDINARY_LINE:
        return NULL
    span.span = Field(p - span.line, end - p)
    span.details = Field(end + 2 - span.line, max(tab - end - 3, 0))
    return line_end


cdef inline Name name_of(Span* span, Field field) noexcept:
    return Name(span.line + field.at, field.size)
