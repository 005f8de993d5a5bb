# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The hot path for ordinary span records and whole trees.

It never rejects anything. A line that it is not sure of is handed to Python, and so is a group that
holds such a line or is no whole tree, so the rules live in `spans.py` and `trees.py`.
"""

from cpython cimport array
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memchr, memcmp, memcpy, memset, strlen

import array
import os

ctypedef const unsigned char* Bytes

cdef enum:
    SHORTEST_SPAN_LINE = 48
    LONGEST_ORDINARY_LINE = 65535
    DAY_OF_1970 = 719163
    SPAN_MARKUP = 96  # more than the JSON around one span, and around its trace

cdef enum:  # as in spans.py and records.py
    KEEPS = 1
    EVENT = 2
    TIMELESS = 4
    ZERO_CALLER = 16
    KIND_SHIFT = 5
    SELF_SUFFICIENT = 2

cdef struct Field:  # a part of a line
    uint16_t at, size

cdef struct Span:
    Bytes line  # NULL if Python has read the line
    int64_t began, ended  # microseconds since 1970
    Field start, end, trace, service, caller, span, details
    uint16_t flags
    uint32_t index, group

cdef struct Node:
    Span* span
    Node* parent
    Node* first_call
    Node* next_call

cdef struct Name:
    Bytes text
    size_t size

cdef struct Minute:  # the last time read, up to its minute: most lines share it
    unsigned char text[16]
    int64_t seconds

cdef array.array U32 = array.array("I"), U64 = array.array("Q"), I64 = array.array("q")
cdef uint64_t SEED = int.from_bytes(os.urandom(8))  # so that no input can be made to fill one slot

# For each byte: 1 if JSON takes it as it is and it is no space, 2 if it is a part of a wider letter.
cdef unsigned char[256] PLAIN = [2 if b > 127 else int(b > 32 and b not in b'"\\') for b in range(256)]
cdef int[13] DAYS_BEFORE = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]


# Reading a line. Each function returns where it stopped, or NULL if the text is not ordinary.
# They stop at the first byte out of place, so at the latest at the NUL that ends a bytes object.

cdef inline bint is_digit(unsigned char c) noexcept:
    return 48 <= c <= 57


cdef inline int two_digits(Bytes p) noexcept:
    """Too large for any field if they are not digits."""
    return (p[0] - 48) * 10 + p[1] - 48 if is_digit(p[0]) and is_digit(p[1]) else 10000


cdef bint read_minute(Bytes p, Minute* minute) noexcept:
    cdef int century = two_digits(p), year = two_digits(p + 2), month = two_digits(p + 5)
    cdef int day = two_digits(p + 8), hour = two_digits(p + 11), minutes = two_digits(p + 14)
    if p[4] != b"-" or p[7] != b"-" or p[10] not in b"T " or p[13] != b":":
        return False
    if century > 99 or year > 99 or century + year == 0 or not 1 <= month <= 12 or hour > 23 or minutes > 59:
        return False
    cdef bint is_leap = (year if year else century) % 4 == 0
    if not 1 <= day <= DAYS_BEFORE[month] - DAYS_BEFORE[month - 1] + (is_leap and month == 2):
        return False
    cdef int64_t past = century * 100 + year - 1
    cdef int64_t days = past * 365 + past // 4 - past // 100 + past // 400
    days += DAYS_BEFORE[month - 1] + (is_leap and month > 2) + day - DAY_OF_1970
    minute.seconds = ((days * 24 + hour) * 60 + minutes) * 60
    memcpy(minute.text, p, 16)
    return True


cdef inline Bytes read_time(Bytes p, Bytes stop, Minute* minute, int64_t* instant) noexcept:
    if stop - p < 20 or (memcmp(p, minute.text, 16) and not read_minute(p, minute)):
        return NULL
    cdef int second = two_digits(p + 17), micros = 0, unit = 100000, sign, hours, minutes = 0
    if p[16] != b":" or second > 59:
        return NULL
    p += 19
    if p[0] in b".," and is_digit(p[1]):
        p += 1
        while is_digit(p[0]):
            micros += (p[0] - 48) * unit
            unit //= 10
            p += 1
    if p[0] == b"Z":
        p += 1
    elif p[0] in b"+-":
        sign, hours = 1 if p[0] == b"+" else -1, two_digits(p + 1)
        if hours > 23:
            return NULL
        p += 3
        if p[0] == b":" or is_digit(p[0]):
            p += p[0] == b":"
            minutes = two_digits(p)
            if minutes > 59:
                return NULL
            p += 2
        second -= sign * (hours * 60 + minutes) * 60
    instant[0] = (minute.seconds + second) * 1000000 + micros
    return p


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
    while PLAIN[p[0]] & plain or p[0] == b" ":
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


# Finding names again.

cdef inline Name name_of(Span* span, Field field) noexcept:
    return Name(span.line + field.at, field.size)


cdef inline uint64_t hash_name(Name name) noexcept:
    cdef uint64_t total = SEED + name.size, word
    cdef size_t at = 0
    while at < name.size:
        if name.size - at >= 8:
            memcpy(&word, name.text + at, 8)
            at += 8
        else:
            word = 0
            while at < name.size:
                word = word << 8 | name.text[at]
                at += 1
        total = (total ^ word) * <uint64_t>0x9E3779B97F4A7C15ULL
        total ^= total >> 32
    return total * <uint64_t>0xD6E8FEB86659FD93ULL


cdef struct Table:  # numbers names in the order they are added
    Name* names
    uint32_t* slots  # a name's number plus one, or 0
    uint32_t count
    int bits


cdef inline void clear(Table* table, size_t most) noexcept:
    """It has room for 4 * `most` slots."""
    table.count, table.bits = 0, 1
    while (<size_t>1 << table.bits) < 2 * most:
        table.bits += 1
    memset(table.slots, 0, sizeof(uint32_t) << table.bits)


cdef inline uint32_t* find(Table* table, Name name) noexcept:
    """The slot that the name has, or would get."""
    cdef size_t at = hash_name(name) >> (64 - table.bits)
    cdef Name* other
    while table.slots[at]:
        other = &table.names[table.slots[at] - 1]
        if other.size == name.size and not memcmp(other.text, name.text, name.size):
            break
        at = (at + 1) & ((<size_t>1 << table.bits) - 1)
    return &table.slots[at]


cdef inline uint32_t add(Table* table, Name name) noexcept:
    cdef uint32_t* slot = find(table, name)
    if not slot[0]:
        table.names[table.count] = name
        table.count += 1
        slot[0] = table.count
    return slot[0] - 1


# Building a tree.

cdef int compare(const void* left, const void* right) noexcept nogil:
    """Spans that tie here share an id, and then the tree is not ours to build."""
    cdef Span* a = (<Node*>left).span
    cdef Span* b = (<Node*>right).span
    if a.began != b.began:
        return -1 if a.began < b.began else 1
    if a.ended != b.ended:
        return -1 if a.ended < b.ended else 1
    cdef int order = memcmp(a.line + a.span.at, b.line + b.span.at, min(a.span.size, b.span.size))
    return order if order else a.span.size - b.span.size


cdef inline bint is_root(Span* span) noexcept:
    cdef Bytes p = span.line + span.caller.at
    return span.caller.size == 4 and p[0] in b"nN" and p[1] in b"uU" and p[2] in b"lL" and p[3] in b"lL"


cdef Node* link(Node* nodes, uint32_t count, Table* ids) noexcept:
    """The root, or NULL unless there is just one, span ids are distinct and all callers are there."""
    cdef uint32_t i, caller
    cdef Node* root = NULL
    cdef Node* node
    cdef Node** before
    if count > 16:
        qsort(nodes, count, sizeof(Node), compare)
    clear(ids, count)
    for i in range(count):
        if nodes[i].span.flags & (EVENT | TIMELESS) or not nodes[i].span.span.size:
            return NULL
        if add(ids, name_of(nodes[i].span, nodes[i].span.span)) != i:
            return NULL
    for i in reversed(range(count)):
        node = &nodes[i]
        if is_root(node.span) or (node.span.flags & ZERO_CALLER and not find(ids, name_of(node.span, node.span.caller))[0]):
            if root:
                return NULL
            root = node
            continue
        caller = find(ids, name_of(node.span, node.span.caller))[0]
        if not caller:
            return NULL
        node.parent = &nodes[caller - 1]
        before = &node.parent.first_call  # An insertion sort, which has nothing to do after qsort.
        while before[0] and compare(before[0], node) < 0:
            before = &before[0].next_call
        node.next_call = before[0]
        before[0] = node
    return root


cdef inline char* put(char* out, const char* markup) noexcept:
    cdef size_t size = strlen(markup)
    memcpy(out, markup, size)
    return out + size


cdef inline char* put_field(char* out, const char* markup, Span* span, Field field) noexcept:
    out = put(out, markup)
    memcpy(out, span.line + field.at, field.size)
    return out + field.size


cdef char* render(Node* node, uint32_t count, char* out, uint64_t* depth) noexcept:
    """Returns the end of the JSON, or NULL if the root does not reach all `count` spans."""
    cdef uint64_t level = 1
    cdef Field inner
    out = put(put_field(out, b'{"id":"', node.span, node.span.trace), b'","root":')
    while True:
        out = put_field(out, b'{"start":"', node.span, node.span.start)
        out = put_field(out, b'","end":"', node.span, node.span.end)
        out = put_field(out, b'","service":"', node.span, node.span.service)
        out = put_field(out, b'","span":"', node.span, node.span.span)
        if node.span.details.size > 2:  # Its keys go in without their braces.
            inner = Field(node.span.details.at + 1, node.span.details.size - 2)
            out = put(put_field(out, b'",', node.span, inner), b',"calls":[')
        else:
            out = put(out, b'","calls":[')
        count -= 1
        depth[0] = max(depth[0], level)
        if node.first_call:
            node, level = node.first_call, level + 1
            continue
        while not node.next_call:
            out = put(out, b"]}")
            if not node.parent:
                return NULL if count else put(out, b"}\n")
            node, level = node.parent, level - 1
        out = put(out, b"]},")
        node = node.next_call


cdef inline str text_of(Span* span, Field field):
    return PyUnicode_DecodeUTF8(<const char*>span.line + field.at, field.size, NULL)


cdef list_spans(Node* node, linked):
    """Adds a whole tree to a `LinkedSpans`."""
    cdef list ids = linked.id, callers = linked.caller, levels = linked.level, services = linked.service
    cdef list starts = linked.start, ends = linked.end, began = linked.began, ended = linked.ended
    cdef list details = linked.details, kinds = linked.kind, lines = []
    cdef uint64_t level = 1
    cdef Span* span
    linked.trace.append(text_of(node.span, node.span.trace))
    while node:
        span = node.span
        ids.append(text_of(span, span.span))
        callers.append(text_of(span, span.caller) if node.parent else "")
        levels.append(level)
        services.append(text_of(span, span.service))
        starts.append(text_of(span, span.start))
        ends.append(text_of(span, span.end))
        began.append(span.began)
        ended.append(span.ended)
        details.append(text_of(span, span.details) if span.details.size > 2 else "")
        kinds.append(span.flags >> KIND_SHIFT)
        lines.append(span.index)
        if node.first_call:
            node, level = node.first_call, level + 1
            continue
        while node.parent and not node.next_call:
            node, level = node.parent, level - 1
        node = node.next_call
    linked.bounds.append(len(ids))
    lines.sort()
    (<list>linked.line).extend(lines)
    linked.line_bounds.append(len(linked.line))


cdef void* allocate(size_t size) except NULL:
    cdef void* memory = PyMem_Malloc(size)
    if not memory:
        raise MemoryError
    return memory


cdef class Scan:
    """Lines, read and grouped by id.

    `read_odd(indexes, line_bounds)` is called once, with the lines that are not ordinary, and
    returns {index: trace id as bytes} for those that are spans. `key_of(id)` hashes an id.
    """

    cdef readonly array.array line_bounds
    cdef bytes data
    cdef dict odd_ids
    cdef array.array group_keys
    cdef Span* spans  # one for each line that is long enough to be a span, and then each that is one
    cdef uint32_t count
    cdef Table table
    cdef Node* nodes

    def __cinit__(self, bytes data not None, bint is_utf8, read_odd, key_of):
        cdef size_t most = len(data) // SHORTEST_SPAN_LINE + 1
        self.data = data
        self.spans = <Span*>allocate(most * sizeof(Span))
        self.nodes = <Node*>allocate(most * sizeof(Node))
        self.table.names = <Name*>allocate(most * sizeof(Name))
        self.table.slots = <uint32_t*>allocate(4 * most * sizeof(uint32_t))
        odd = self.read_lines(3 if is_utf8 else 1)
        self.odd_ids = read_odd(odd, self.line_bounds) if odd else {}
        self.number_groups(key_of)

    def __dealloc__(self):
        PyMem_Free(self.spans)
        PyMem_Free(self.nodes)
        PyMem_Free(self.table.names)
        PyMem_Free(self.table.slots)

    cdef list read_lines(self, int plain):
        cdef Bytes first = self.data, stop = first + len(self.data), line = first, end
        cdef Minute minute
        cdef Span* span
        cdef uint32_t index = 0
        cdef list odd = []
        cdef array.array bounds = array.clone(U64, 1, zero=True)
        read_minute(b"2000-01-01T00:00", &minute)
        while line < stop:
            span = &self.spans[self.count]
            if line[0]:
                end = read_span(line, stop, plain, &minute, span)
            else:
                end = read_extracted(line, stop, plain, &minute, span)
            if not end:
                odd.append(index)
                span.line, end = NULL, line
                while end + 1 < stop and end[0] not in b"\r\n":
                    end += 1
            span.index = index
            self.count += end - line >= SHORTEST_SPAN_LINE
            line = end + (2 if end[0] == b"\r" and end[1] == b"\n" else 1)
            index += 1
            array.resize_smart(bounds, index + 1)
            bounds.data.as_ulonglongs[index] = line - first
        self.line_bounds = bounds
        return odd

    cdef number_groups(self, key_of):
        cdef uint32_t i, kept = 0
        cdef Span* span
        cdef Name name
        cdef bytes odd_id
        clear(&self.table, self.count)
        for i in range(self.count):
            span = &self.spans[i]
            if span.line:
                name = name_of(span, span.trace)
            elif (odd_id := self.odd_ids.get(span.index)) is not None:
                name = Name(odd_id, len(odd_id))
            else:
                continue
            span.group = add(&self.table, name)
            if kept < i:
                self.spans[kept] = span[0]
            kept += 1
        self.count = kept
        self.group_keys = array.clone(U64, self.table.count, zero=False)
        for i in range(self.table.count):
            name = self.table.names[i]
            self.group_keys.data.as_ulonglongs[i] = key_of(name.text[: name.size])

    def keys(self):
        """The indexes of the lines that are spans, and their keys."""
        cdef array.array good = array.clone(U32, self.count, zero=False)
        cdef array.array keys = array.clone(U64, self.count, zero=False)
        cdef uint32_t i
        for i in range(self.count):
            good.data.as_uints[i] = self.spans[i].index
            keys.data.as_ulonglongs[i] = self.group_keys.data.as_ulonglongs[self.spans[i].group]
        return good, keys

    def times(self):
        """The end of each span, and its role; or None if a span is on an odd line."""
        if self.odd_ids:
            return None
        cdef array.array ends = array.clone(I64, self.count, zero=False)
        cdef bytearray roots = bytearray(self.count)
        cdef uint32_t i, flags
        for i in range(self.count):
            ends.data.as_longlongs[i] = self.spans[i].ended
            flags = self.spans[i].flags
            roots[i] = SELF_SUFFICIENT if flags & KEEPS else is_root(&self.spans[i]) or flags & ZERO_CALLER > 0
        return ends, bytes(roots)

    cdef tuple gather(self):
        """Puts the spans into `nodes` group after group. Returns `members` and `member_bounds`."""
        cdef uint32_t groups = len(self.group_keys), i
        cdef array.array members = array.clone(U32, self.count, zero=False)
        cdef array.array member_bounds = array.clone(U32, groups + 1, zero=True)
        cdef unsigned int* bounds = member_bounds.data.as_uints
        cdef Span* span
        for i in range(self.count):
            bounds[self.spans[i].group] += 1
        for i in range(groups):
            bounds[i + 1] += bounds[i]
        for i in reversed(range(self.count)):
            span = &self.spans[i]
            bounds[span.group] -= 1
            self.nodes[bounds[span.group]] = Node(span, NULL, NULL, NULL)
            members.data.as_uints[bounds[span.group]] = span.index
        return members, member_bounds

    def render(self, bint final, build, linked):
        """The columns of `Grouped`, but for its rejects.

        `build(indexes, line_bounds)` returns (output, records, depth) for a group that has an odd
        line, or is no whole tree and is `final` or keeps all. The other trees are added to `linked`,
        unless it is None. With no `build`, nothing is rendered.
        """
        cdef array.array members, member_bounds
        members, member_bounds = self.gather()
        cdef uint32_t groups = len(self.group_keys), group, first, count, i
        cdef array.array entries = array.clone(U64, 4 * <size_t>groups, zero=groups > 0)
        cdef array.array output_bounds = array.clone(U64, groups + 1, zero=True)
        cdef bytearray output = bytearray()
        cdef size_t used = 0, room = len(self.data) + SPAN_MARKUP * <size_t>self.count
        cdef uint64_t* entry
        cdef bint is_odd, keeps
        cdef Node* root
        cdef char* out
        cdef char* end
        cdef bytes built
        PyByteArray_Resize(output, 0 if build is None else room)
        for group in range(groups):
            first = member_bounds.data.as_uints[group]
            count = member_bounds.data.as_uints[group + 1] - first
            entry = <uint64_t*>entries.data.as_ulonglongs + 4 * <size_t>group
            entry[0] = self.group_keys.data.as_ulonglongs[group]
            if build is None:
                continue
            is_odd = keeps = False
            for i in range(first, first + count):
                is_odd |= self.nodes[i].span.line == NULL
                keeps |= self.nodes[i].span.line != NULL and self.nodes[i].span.flags & KEEPS
            root = NULL if is_odd else link(self.nodes + first, count, &self.table)
            out = PyByteArray_AS_STRING(output) + used
            end = render(root, count, out, &entry[3]) if root else NULL
            if end:
                entry[1], entry[2] = end - out, count
                if linked is not None:
                    list_spans(root, linked)
            elif is_odd or keeps or final:
                built, entry[2], entry[3] = build(members[first : first + count], self.line_bounds)
                entry[1] = len(built)
                room += entry[1]
                if room > <size_t>len(output):
                    PyByteArray_Resize(output, room + room // 4)
                memcpy(PyByteArray_AS_STRING(output) + used, <char*>built, entry[1])
            else:
                entry[3] = 0
            used += entry[1]
            output_bounds.data.as_ulonglongs[group + 1] = used
        PyByteArray_Resize(output, used)
        return entries, output, output_bounds, self.line_bounds, members, member_bounds
