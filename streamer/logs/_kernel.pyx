# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The hot path for JSON, logfmt and text logs: from ordinary lines to span records, as `fields.py` makes them.

It knows no key, level or status. It asks a `plans.Planner` about each new set of keys, and each new value
of those that repeat. It rejects nothing, and leaves to Python every line that it is not sure of.
"""

cimport cython
from cpython cimport array
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memchr, memset

import array

include "../engine/writing.pxi"
include "../engine/growing.pxi"
include "../engine/instants.pxi"
include "../engine/names.pxi"
include "values.pxi"
include "times.pxi"
include "framing.pxi"

cdef enum:  # as in keys.py; the keys of --keep follow
    TRACE, TRACEPARENT, REQUEST, SPAN, CALLER, SERVICE, START, END, TIME, DURATION, LEVEL, MESSAGE
    STACK, NAME, OWN_NAME, KIND, ERROR, STATUS, METHOD, PATH, EVENTS, KEPT

cdef enum:  # as in spans.py
    KEEPS = 1
    EVENT = 2
    ZONELESS = 8
    ZERO_CALLER = 16

cdef enum:
    JSON, LOGFMT, TEXT

cdef enum:
    MOST_ROLES = 64
    RECENT_BITS = 10

cdef array.array U64 = array.array("Q")
cdef unsigned char[256] MAY_BE_NO_ID = [b in b"0-nNu<(pRSr" for b in range(256)]


cdef inline object python_value(Value value):
    if value.kind == ABSENT:
        return None
    text = PyUnicode_DecodeUTF8(<const char*>value.text.text, value.text.size, NULL)
    return text if value.kind == STRING else int(text)


@cython.final
cdef class Plan:
    """A `plans.Plan`, with what has been learned under it."""

    cdef bytes keys, constants
    cdef array.array choices, pieces
    cdef bint is_program, is_serilog
    cdef dict outcomes
    cdef bytes last_key, level
    cdef int flags, fails

    def __init__(self, bytes keys, plan):
        self.keys, self.constants, self.choices, self.pieces = keys, plan.constants, plan.choices, plan.pieces
        self.is_program, self.is_serilog = plan.is_program, plan.is_serilog
        self.outcomes, self.last_key = {}, b""


@cython.final
cdef class Reader:
    """For one chunk, which must be UTF-8."""

    cdef object planner
    cdef int format
    cdef bint keeps, keeps_text, reads_all_times, has_zone
    cdef int64_t time_unit, duration_unit
    cdef bytes service
    cdef list kept, recent, alive
    cdef dict plans, times
    cdef Record record
    cdef Plan last_plan  # of the line before, if that was JSON
    cdef Value chosen[MOST_ROLES]
    cdef Name kept_keys[MOST_ROLES]
    cdef Minute minute
    cdef Framing framing

    def __init__(self, planner, bint is_wrapped, bint keeps_text):
        self.planner, self.keeps_text = planner, keeps_text
        self.framing.is_wrapped, self.framing.minute = is_wrapped, &self.minute
        self.format = ("jsonl", "logfmt", "text").index(planner.format)
        self.keeps, self.kept, self.service = planner.keeps, planner.kept, planner.service
        self.time_unit, self.has_zone, self.reads_all_times = planner.time_unit, planner.has_zone, planner.has_time_format
        self.plans, self.times, self.recent = {}, {}, [None] * (1 << RECENT_BITS)
        read_minute(b"2000-01-01T00:00", &self.minute)
        assert KEPT + len(self.kept) <= MOST_ROLES
        for at, key in enumerate(self.kept):
            self.kept_keys[at] = name_in(key)

    def read(self, bytes data not None, uint64_t first_index):
        """The records, their lines' indexes, the number of lines, and the other lines. None if a CR ends one.

        Indexes count from `first_index`. Each other line is its index, where its record would go in bytes and in records, and its text.
        """
        cdef Bytes first = data, stop = first + len(data), line = first, after, end, content, last
        cdef Growing output = Growing(len(data) * (1 + self.keeps_text))
        cdef array.array indexes = array.clone(U64, 0, False)
        cdef size_t used = 0, count = 0, index = first_index, markup = 400 + 6 * len(self.service) + sum(map(len, self.kept))
        cdef list odd = []
        cdef char* start
        cdef char* out
        while line < stop:
            after = <Bytes>memchr(line, 10, stop - line)
            if not after:
                return None
            end, after, out = after - (after > line and (after - 1)[0] == 13), after + 1, NULL
            content = unwrap(&self.framing, line, end) if self.framing.is_wrapped else line
            last = end if content and end - line < LONGEST_LINE else NULL
            if last and self.format == TEXT and not is_alone(&self.framing, content, after, stop):
                last = <Bytes>NULL if self.framing.is_wrapped else stack_end(&self.framing, line, after, stop)
            if last:
                start = output.room(used, (20 + 6 * len(self.kept)) * (last - line) + markup)
                out = self.put_record(start, content, last)
            if out:
                count += 1
                array.resize_smart(indexes, count)
                indexes.data.as_ulonglongs[count - 1] = index
                out = put_name(out, b"]\t", Name(line, (end - line) * self.keeps_text))
                while after <= last:
                    line, index = after, index + 1
                    after = <Bytes>memchr(line, 10, stop - line) + 1
                    if self.keeps_text:
                        out[0], out[1] = 0, 1  # FOLD
                        out = put_name(out + 2, b"", Name(line, after - 1 - line))
                used += put(out, b"\n") - start
            elif memchr(line, 13, end - line):
                return None
            else:
                odd.append((index, used, count, line[: after - line]))
            line = after
            index += 1
        return output.finish(used), indexes, index - first_index, odd

    cdef inline Plan read_line(self, Bytes line, Bytes end):
        cdef Record* record = &self.record
        record.spare_end, self.alive = record.spare, None
        if self.last_plan is not None and read_values(line, end, record):
            return self.last_plan
        record.count, record.keys_end, record.spare_end, self.last_plan = 0, record.keys, record.spare, None
        if not (read_json(line, end, record) if self.format == JSON else read_logfmt(line, end, record) if self.format == LOGFMT else read_shape(line, end, record)):
            return None
        cdef Plan plan = self.plan_for(line, end)
        self.last_plan = plan if self.format == JSON else None
        return plan

    cdef Plan plan_for(self, Bytes line, Bytes end):
        cdef Name keys = Name(<Bytes>self.record.keys, self.record.keys_end - <char*>self.record.keys)
        cdef size_t slot = hash_name(keys) >> (64 - RECENT_BITS)
        cdef Plan plan = self.recent[slot]
        if plan is not None and is_same(keys, name_in(plan.keys)):
            return plan
        cdef bytes own = keys.text[: keys.size]
        if (found := self.plans.get(own)) is None:
            if not (found := self.planner.plan(own, line[: end - line])):
                return None
            found = self.plans[own] = Plan(own, found)
        self.recent[slot] = found
        return found

    cdef void cut_values(self, Plan plan, Bytes line) noexcept:
        """A text line's values, each from pieces of the line and constants."""
        cdef Record* record = &self.record
        cdef char* first = record.spare_end
        cdef char* out = first
        cdef int* piece = plan.pieces.data.as_ints
        cdef int* stop = piece + len(plan.pieces)
        cdef Bytes constants = plan.constants
        while piece < stop:
            if piece[1] and piece[0] >= 0:
                out = put_name(out, b"", Name(line + piece[0], piece[1]))
            elif piece[1]:
                out = put_name(out, b"", Name(constants + ~piece[0], piece[1]))
            else:
                record.values[record.count] = Value(Name(<Bytes>first, out - first), STRING)
                out[0] = 0
                first = out = out + 1
                record.count += 1
            piece += 2

    cdef bint choose(self, Plan plan) noexcept:
        """For each role, the first of its values that is not empty."""
        cdef long long* choice = plan.choices.data.as_longlongs
        cdef Value* value
        cdef Py_ssize_t at
        memset(self.chosen, 0, (KEPT + len(self.kept)) * sizeof(Value))
        for at in range(0, len(plan.choices), 3):
            value = &self.record.values[choice[at + 1]]
            if value.kind == ABSENT or self.chosen[choice[at]].kind != ABSENT:
                continue
            if choice[at] < KEPT and value.kind == STRING and value.text.size <= (value.text.text[0] == b"-"):
                continue
            if not choice[at + 2] >> 32 & 1 << value.kind:
                return False
            self.chosen[choice[at]] = value[0]
            if choice[at] == DURATION:
                self.duration_unit = choice[at + 2] & 0x7FFFFFFF
        return True

    cdef int judge(self, Plan plan) except -1:
        """Sets the plan's level, flags and whether it fails. 0 if it declines."""
        cdef char[200] key
        cdef char* end = key
        cdef int role
        cdef int[3] roles = [LEVEL, STATUS, KIND]
        for role in roles:
            if self.chosen[role].text.size > 60:
                return 0
            end[0], end[1] = self.chosen[role].kind, self.chosen[role].text.size
            end = put_name(end + 2, b"", self.chosen[role].text)
        if not is_same(Name(<Bytes>key, end - key), name_in(plan.last_key)):
            plan.last_key = key[: end - key]
            if (outcome := plan.outcomes.get(plan.last_key)) is None:
                values = [python_value(self.chosen[role]) for role in roles]
                outcome = plan.outcomes[plan.last_key] = self.planner.outcome(*values, plan.is_serilog)
            plan.level, plan.fails, plan.flags = outcome
        return 1

    cdef inline int read_id(self, int role, Name* id) except -1:
        id[0] = self.chosen[role].text
        return 0 if role != REQUEST and id.size and not MAY_BE_NO_ID[id.text[0]] else self.check_id(role, id)

    cdef int check_id(self, int role, Name* id) except -1:
        cdef Name text = id[0]
        cdef size_t at = 0
        if not text.size or (role in (SPAN, CALLER) and is_same(text, Name(<Bytes>b"0", 1))):
            return 0
        if text.text[0] == b"0" and text.size > 1 and text.text[1] not in b"xX":
            while at < text.size and text.text[at] in b"0-":
                at += 1
        if (0 < at < min(text.size, 16) or not MAY_BE_NO_ID[text.text[0]]) and (role != REQUEST or text.size > 11):
            return 0
        cdef bytes own = self.planner.id(role, python_value(self.chosen[role]))
        self.alive = [own] if self.alive is None else [*self.alive, own]
        id[0] = name_in(own)
        return 0

    cdef int read_moment(self, int role, Time* time) except -1:
        """0 if it declines."""
        cdef Value value = self.chosen[role]
        if value.kind == STRING and read_iso(value.text, &self.minute, time):
            if not time.is_zoneless or not (self.framing.is_wrapped or self.has_zone):
                return 1
            if self.framing.is_wrapped:
                return role == TIME and read_iso(self.framing.envelope_time, &self.minute, time)
        elif not (value.kind == STRING and self.reads_all_times) and read_epoch(value.text, self.time_unit, time):
            return 1
        if value.kind != STRING or self.framing.is_wrapped:
            return 0
        text = python_value(value)
        if (found := self.times.get(text)) is None:
            found = self.times[text] = self.planner.time(text)
        return read_iso(name_in(found), &self.minute, time)

    cdef int read_extent(self, Time* first, Time* last) except -2:
        """Its flags, or -1 if it declines."""
        cdef bint has_first = self.chosen[START].kind, has_last = self.chosen[END].kind
        if (has_first and not self.read_moment(START, first)) or (has_last and not self.read_moment(END, last)):
            return -1
        if has_first and has_last:
            return ZONELESS * first.is_zoneless
        cdef int64_t length = read_duration(self.chosen[DURATION].text, self.duration_unit) if self.chosen[DURATION].kind else -2
        if length == -1:
            return -1
        if has_first and length >= 0:
            is_spelled = length < 9000000000000000000LL - first.nanoseconds and spell(last, first.nanoseconds + length)
            return ZONELESS * first.is_zoneless if is_spelled else -1
        if not has_last:
            if self.chosen[TIME].kind or has_first:
                if not self.read_moment(TIME if self.chosen[TIME].kind else START, last):
                    return -1
            elif not (self.framing.is_wrapped and read_iso(self.framing.envelope_time, &self.minute, last)):
                return -1
        if length >= 0:
            return ZONELESS * last.is_zoneless if spell(first, last.nanoseconds - length) else -1
        first.text = last.text
        return EVENT | ZONELESS * last.is_zoneless if self.keeps else -1

    cdef char* put_record(self, char* out, Bytes line, Bytes end) except? NULL:
        """Up to its closing bracket, or NULL if it declines."""
        cdef Record* record = &self.record
        cdef Value* chosen = self.chosen
        cdef Name trace, span, caller, service = name_in(self.service)
        cdef Time first, last
        cdef Plan plan = self.read_line(line, end)
        if plan is None:
            return NULL
        self.cut_values(plan, line)
        cdef int flags = self.read_extent(&first, &last) if self.choose(plan) and self.judge(plan) else -1
        if flags < 0:
            return NULL
        self.read_id(TRACE, &trace)
        if not trace.size:
            self.read_id(REQUEST, &trace)
        self.read_id(SPAN, &span)
        self.read_id(CALLER, &caller)
        if not trace.size or not (span.size or self.keeps):
            return NULL
        if chosen[SERVICE].kind or (plan.is_program and chosen[OWN_NAME].kind):
            service = chosen[SERVICE if chosen[SERVICE].kind else OWN_NAME].text
        flags = (flags | KEEPS | (0 if flags & EVENT else plan.flags)) * self.keeps
        out[0] = 0
        out = put_number(out + 1, b"[", flags | ZERO_CALLER * is_same(caller, Name(<Bytes>b"0", 1)))
        out = put_name(put_name(out, b',"', first.text), b'","', last.text)
        out = put_escaped(put_escaped(out, b'","', trace), b'","', service)
        out = put_escaped(out, b'","', caller) if caller.size else put(out, b'","null')
        out = put(put_escaped(out, b'","', span), b'"')
        if flags & EVENT:
            out = put(out, b',{"error":true,' if plan.fails else b",{")
            out = self.put_attributes(self.put_event(out, plan, first.text)) if chosen[MESSAGE].kind else NULL
            return put(out, b"}]}") if out else NULL
        return self.put_details(out, plan, service, last.text)

    cdef char* put_details(self, char* out, Plan plan, Name service, Name end) noexcept:
        """Each key is written with a comma before it, and the first comma becomes the brace."""
        cdef Value* chosen = self.chosen
        cdef char* brace = put(out, b",")
        cdef Name name = chosen[NAME].text, path = chosen[PATH].text
        cdef Bytes query = <Bytes>memchr(path.text, 63, path.size) if path.size else NULL
        if not name.size and (chosen[KIND].kind or chosen[START].kind) and not is_same(chosen[OWN_NAME].text, service):
            name = chosen[OWN_NAME].text
        out = brace
        if self.keeps and path.size and not name.size:
            if query == path.text or memchr(path.text, 32, path.size):
                return NULL
            out = put_escaped(out, b',"name":"', chosen[METHOD].text)
            out = put(out, b" ") if chosen[METHOD].kind else out
            out = put(put_text(out, Name(path.text, query - path.text) if query else path), b'"')
        elif self.keeps and (name.size or chosen[MESSAGE].kind):
            out = put(put_escaped(out, b',"name":"', name if name.size else chosen[MESSAGE].text), b'"')
        out = self.put_attributes(put(out, b',"error":true') if self.keeps and plan.fails else out)
        if out and self.keeps and plan.fails and chosen[MESSAGE].kind and (name.size or path.size):
            out = put(self.put_event(put(out, b","), plan, end), b"}]")
        if not out or out == brace:
            return brace - 1 if out else NULL
        brace[0] = b"{"
        return put(out, b"}")

    cdef inline char* put_event(self, char* out, Plan plan, Name time) noexcept:
        out = put_escaped(put_name(out, b'"events":[{"time":"', time), b'","level":"', name_in(plan.level))
        return put(put_escaped(out, b'","message":"', self.chosen[MESSAGE].text), b'"')

    cdef char* put_attributes(self, char* out) noexcept:
        cdef Value* value = &self.chosen[KEPT]
        cdef Py_ssize_t at
        cdef Name rest
        if not self.kept:
            return out
        out = put(out, b',"attributes":{')
        cdef char* first = out
        for at in range(len(self.kept)):
            rest = value[at].text
            if value[at].kind == DECIMAL and (skips(&rest, b"0.000000") or skips(&rest, b"-0.000000")):
                return NULL  # Python gives it an exponent.
            if value[at].kind == STRING:
                out = put(put_escaped(put_name(out, b"", self.kept_keys[at]), b'"', rest), b'",')
            elif value[at].kind:
                out = put(put_name(put_name(out, b"", self.kept_keys[at]), b"", rest), b",")
        return put(out - (out > first), b"}")
