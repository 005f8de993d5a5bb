# The twin of `moments.Clock`. Python respells one time of each minute, and this puts in the seconds.
# A function that gives 0 has declined.

cdef enum:  # as in moments.py
    LACKS_DATE, LACKS_ZONE, COMPLETE

cdef enum:
    LONGEST_TIME = 62


cdef inline Bytes seconds_in(Name text) noexcept:
    """Finds the last two digits that follow a colon, two digits and a colon."""
    cdef Bytes p = text.text + text.size - 2
    while text.size >= 6 and p - text.text >= 4:
        if p[-1] == b":" and p[-4] == b":" and two_digits(p) < 100 and two_digits(p - 3) < 100:
            return p
        p -= 1
    return NULL


cdef int read_respelled(Reader reader, Name text, bint is_wrappers, Time* time) except -2:
    """Gives the time's quality, or -1."""
    cdef unsigned char[LONGEST_TIME + 2] minute
    cdef Bytes seconds = seconds_in(text)
    cdef int decimals = 0, at = seconds - text.text if seconds else 0
    if text.size > LONGEST_TIME:
        return -1
    memcpy(minute, text.text, text.size)
    if seconds:
        if <size_t>at + 2 < text.size and seconds[2] in b".,":
            while <size_t>(at + 3 + decimals) < text.size and is_digit(seconds[3 + decimals]):
                decimals += 1
        minute[at] = minute[at + 1] = b"0"
        memset(minute + at + 3, b"0", decimals)
    found = answer(reader, ASK_MINUTE, 2 * reader.file_number + is_wrappers, Name(<Bytes>minute, text.size))
    if found is None:
        return -1
    cdef Name spelled = name_in(<bytes>(<tuple>found)[0])
    if not 19 <= spelled.size <= LONGEST_TIME:
        return -1
    memcpy(time.spelled, spelled.text, spelled.size + 1)
    if seconds:
        memcpy(time.spelled + 17, seconds, 2)
        memcpy(time.spelled + 20, seconds + 3, min(decimals, decimals_of(spelled.text, spelled.size)))
    return (<tuple>found)[1] if read_iso(Name(<Bytes>time.spelled, spelled.size), &reader.minute, time) else -1


cdef inline int read_moment(Reader reader, Name text, bint is_wrappers, Time* time) except -2:
    """Gives the time's quality, or -1. The time has the zone of --timezone if it had none."""
    if read_iso(text, &reader.minute, time):
        if not time.is_zoneless:
            return COMPLETE
        if not reader.has_zone:
            return LACKS_ZONE
    elif (is_wrappers or not reader.has_time_format) and read_epoch(text, 0 if is_wrappers else reader.time_unit, time):
        return COMPLETE
    return read_respelled(reader, text, is_wrappers, time)


cdef int read_logged_time(Reader reader, Name text, Slot* arrival, bint is_lone, Time* time) except -1:
    cdef int quality = read_moment(reader, text, False, time)
    if quality < 0 or quality == COMPLETE or not arrival:
        return quality >= 0
    if quality == LACKS_DATE or (arrival.meaning.is_exact and is_lone):
        return read_moment(reader, arrival.value.text, True, time) >= 0
    if arrival.meaning.is_exact and not reader.has_zone:
        return take_zone(reader, arrival, time)
    return 1


cdef int take_zone(Reader reader, Slot* arrival, Time* time) except -1:
    """Gives a time the zone that brings it nearest to its wrapper's."""
    cdef Time arrived
    if read_moment(reader, arrival.value.text, True, &arrived) < 0 or time.text.size > LONGEST_TIME - 6:
        return 0
    cdef int64_t ahead = (time.nanoseconds - arrived.nanoseconds) // 1000000000, rest = (ahead if ahead > 0 else -ahead) % 900
    cdef int64_t minutes = ((ahead if ahead > 0 else -ahead) + 450) // 900 * 15
    if 449 <= rest <= 450 or minutes > 14 * 60:
        return 0
    memmove(time.spelled, time.text.text, time.text.size)
    cdef unsigned char* out = time.spelled + time.text.size
    out[0] = b"Z" if not minutes else b"+" if ahead > 0 else b"-"
    out += 1
    if minutes:
        out = put_digits(<unsigned char*>put(<char*>put_digits(out, minutes // 60, 2), b":"), minutes % 60, 2)
    out[0] = 0
    return read_iso(Name(<Bytes>time.spelled, out - <unsigned char*>time.spelled), &reader.minute, time)
