# cython: language_level=3, boundscheck=False, wraparound=False
"""The hot path for CSV: split a chunk, pick out the values that need a look, and render the rows.

It judges no value: Python's rules see all that are not plainly fine. It declines a chunk with a quote
out of place, which `dialect.py` then reads.
"""

from cpython cimport array
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.unicode cimport Py_UNICODE_ISSPACE, PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t
from libc.string cimport memcpy

import array

ctypedef unsigned char* Bytes

cdef struct Text:
    Bytes start
    Py_ssize_t size

cdef struct Shortcut:  # see compiled.Shortcut
    bint required, is_text, is_number
    int64_t low, high
    int before, after, total

cdef array.array U32 = array.array("I"), I32 = array.array("i")


cdef inline Text text_of(bytes value) noexcept:
    return Text(<Bytes><char*>value, len(value))


cdef inline str decoded(Text text):
    return PyUnicode_DecodeUTF8(<char*>text.start, text.size, NULL)


cdef inline int space_at(Bytes p) noexcept:
    """The size of the white space character that starts here, or 0. None is longer than 3 bytes."""
    if p[0] < 0x80:
        return p[0] <= 32 and Py_UNICODE_ISSPACE(p[0])
    if 0xC0 <= p[0] < 0xE0:
        return 2 * Py_UNICODE_ISSPACE((p[0] & 31) << 6 | p[1] & 63)
    if 0xE0 <= p[0] < 0xF0:
        return 3 * Py_UNICODE_ISSPACE((p[0] & 15) << 12 | (p[1] & 63) << 6 | p[2] & 63)
    return 0


cdef inline Text trimmed(Text text) noexcept:
    cdef int size
    cdef Bytes last
    while text.size and (size := space_at(text.start)):
        text = Text(text.start + size, text.size - size)
    while text.size:
        last = text.start + text.size - 1
        while last[0] & 0xC0 == 0x80:
            last -= 1
        if not space_at(last):
            break
        text.size = last - text.start
    return text


cdef inline bint is_plain_number(Text text, Shortcut* rule) noexcept:
    """Whether it is a decimal in canonical form, with few enough digits, and surely within the bounds."""
    cdef Bytes p = text.start, stop = p + text.size
    cdef bint is_negative = p[0] == b"-"
    cdef int64_t whole = 0
    p += is_negative
    cdef Bytes first = p
    while p < stop and 48 <= p[0] <= 57 and p - first < 18:
        whole = whole * 10 + (p[0] - 48)
        p += 1
    cdef Py_ssize_t before = p - first if whole else 0, after = stop - p - 1, at
    if p - first != max(before, 1) or (whole and first[0] == b"0") or before > min(rule.before, rule.total):
        return False
    if p == stop:
        return (whole or not is_negative) and rule.low <= (-whole if is_negative else whole) <= rule.high
    if p[0] != b"." or not 1 <= after <= min(rule.after, rule.total - before):
        return False
    for at in range(1, after + 1):
        if not 48 <= p[at] <= 57:
            return False
    return rule.low <= (-whole - 1 if is_negative else whole) < rule.high


cdef class Grid:
    """The cells of a chunk. The data must be UTF-8 and end with a line end."""

    cdef readonly array.array starts  # each row's first line
    cdef readonly dict stops
    cdef readonly list ragged_rows  # (first line, fields)
    cdef readonly Py_ssize_t lines, padded
    cdef bytearray data  # a copy, in which doubled quotes are undone
    cdef list replacements  # keeps alive the strings that cells point into
    cdef Text* cells
    cdef Py_ssize_t width, rows, room

    def __cinit__(self, bytes data not None, Py_ssize_t width):
        self.data, self.width = bytearray(data), width
        self.starts, self.stops, self.ragged_rows, self.replacements = array.clone(U32, 0, False), {}, [], []

    def __dealloc__(self):
        PyMem_Free(self.cells)

    def split(self, unsigned char separator, bint trim, Py_ssize_t exact, Py_ssize_t most_cells):
        """Returns False if it declines. Unless `exact` is 0, every row must have that many fields."""
        cdef Bytes p = <Bytes>PyByteArray_AS_STRING(self.data), stop = p + len(self.data), start
        cdef Py_ssize_t first_line, fields, column
        cdef bint has_text, has_extra, has_quotes
        cdef Text* row
        cdef Text cell
        while p < stop:
            if (self.rows + 1) * self.width > most_cells:
                return False
            row = self.next_row()
            first_line, fields, has_text, has_extra = self.lines, 0, False, False
            has_quotes = False
            while True:
                start = p
                while trim and p[0] == b" ":
                    p += 1
                if p[0] == b'"':
                    has_quotes = True
                    p = self.read_quoted(p + 1, stop, &cell)
                    if not p or not (p[0] == separator or p[0] in b"\r\n"):
                        return False
                else:
                    while p[0] != separator and p[0] not in b"\r\n":
                        p += 1
                    cell = Text(start, p - start)
                if fields >= self.width:
                    has_extra |= trimmed(cell).size > 0
                else:
                    row[fields] = trimmed(cell) if trim else cell
                    has_text |= row[fields].size > 0
                fields += 1
                p += 1
                if p[-1] != separator:
                    break
            p += p[-1] == b"\r" and p[0] == b"\n"
            self.lines += 1
            if self.lines > first_line + 1:
                self.stops[first_line] = self.lines
            if (fields != self.width or exact not in (0, self.width)) and not trim:
                has_text = False
                for column in range(min(fields, self.width)):
                    has_text |= trimmed(row[column]).size > 0
            if self.width == 1 and fields == 1 and has_quotes:
                has_text = True
            if has_extra or (has_text and exact and fields != exact):
                self.ragged_rows.append((first_line, fields))
            elif has_text:
                for column in range(fields, self.width):
                    row[column] = Text(p, 0)
                self.padded += fields < self.width
                self.rows += 1
                array.resize_smart(self.starts, self.rows)
                self.starts.data.as_uints[self.rows - 1] = first_line
        return True

    cdef inline Text* next_row(self) except NULL:
        cdef void* cells
        if self.rows == self.room:
            cells = PyMem_Realloc(self.cells, (2 * self.room + 64) * self.width * sizeof(Text))
            if not cells:
                raise MemoryError
            self.cells, self.room = <Text*>cells, 2 * self.room + 64
        return self.cells + self.rows * self.width

    cdef Bytes read_quoted(self, Bytes p, Bytes stop, Text* cell) noexcept:
        """Returns what follows the closing quote and any spaces, or NULL if there is no such quote."""
        cdef Bytes out = p
        cell.start = p
        while p < stop and (p[0] != b'"' or p[1] == b'"'):
            self.lines += p[0] == b"\n" or (p[0] == b"\r" and p[1] != b"\n")
            p += p[0] == b'"'
            out[0] = p[0]
            out += 1
            p += 1
        if p >= stop:
            return NULL
        cell.size = out - cell.start
        p += 1
        while p[0] == b" ":
            p += 1
        return p

    def suspects(self, Py_ssize_t column, shortcut, dict known):
        """The rows and values that the shortcut does not pass. Those that are `known` are replaced instead."""
        cdef Shortcut rule = Shortcut(
            shortcut.required, shortcut.is_text, shortcut.is_number, shortcut.low, shortcut.high,
            shortcut.before, shortcut.after, shortcut.total,
        )
        cdef bytes never = shortcut.never
        cdef Bytes is_never = text_of(never).start
        cdef array.array rows = array.clone(U32, self.rows, False)
        cdef list values = []
        cdef Py_ssize_t row
        cdef Text* cell
        for row in range(self.rows):
            cell = &self.cells[row * self.width + column]
            if not cell.size:
                if not rule.required:
                    continue
            elif not is_never[cell.start[0]]:
                if rule.is_text and rule.low <= cell.size <= rule.high:
                    continue
                if rule.is_number and is_plain_number(cell[0], &rule):
                    continue
            value = decoded(cell[0])
            if known and (result := known.get(value)) is not None:
                self.point(cell, result)
            else:
                rows.data.as_uints[len(values)] = row
                values.append(value)
        array.resize(rows, len(values))
        return rows, values

    def replace(self, Py_ssize_t column, array.array rows not None, list values not None):
        cdef Py_ssize_t at
        for at in range(len(values)):
            self.point(&self.cells[rows.data.as_uints[at] * self.width + column], values[at])

    cdef inline int point(self, Text* cell, str value) except -1:
        cell.start = <Bytes>PyUnicode_AsUTF8AndSize(value, &cell.size)
        self.replacements.append(value)
        return 0

    def drop(self, set rows not None):
        cdef Py_ssize_t row, kept = 0
        cdef bytearray is_dropped = bytearray(self.rows)
        for row in rows:
            is_dropped[row] = True
        for row in range(self.rows):
            if not is_dropped[row]:
                if kept < row:
                    memcpy(self.cells + kept * self.width, self.cells + row * self.width, self.width * sizeof(Text))
                    self.starts.data.as_uints[kept] = self.starts.data.as_uints[row]
                kept += 1
        self.rows = kept
        array.resize(self.starts, kept)

    cdef inline Text cell(self, Py_ssize_t row, Py_ssize_t column) noexcept:
        """A column that is -1 is all nulls."""
        return self.cells[row * self.width + column] if column >= 0 else Text(<Bytes>b"", 0)

    def column(self, Py_ssize_t column):
        return [decoded(self.cell(row, column)) for row in range(self.rows)]

    def packed(self, Py_ssize_t column):
        cdef array.array offsets = array.clone(I32, self.rows + 1, True)
        cdef Py_ssize_t row, size = 0
        for row in range(self.rows):
            size += self.cell(row, column).size
            offsets.data.as_ints[row + 1] = size
        cdef bytes data = PyBytes_FromStringAndSize(NULL, size)
        cdef Bytes out = text_of(data).start
        for row in range(self.rows):
            out = put(out, self.cell(row, column))
        return offsets, data

    def render(self, template, list columns):
        """The rows by an `encoders.Template`. A column that is -1 is all nulls."""
        cdef tuple before = template.before, escapes = template.escapes
        cdef bytes after = template.after, null = template.null, bare = bytes(template.bare)
        cdef array.array positions = array.array("i", columns)
        cdef unsigned char quote = ord(template.quote or b" ")
        cdef Py_ssize_t quote_size = len(template.quote)
        cdef Py_ssize_t markup = sum(map(len, before)) + len(after) + (2 + len(null)) * len(before)
        cdef Py_ssize_t row, at, i, need, used = 0, room = 0, count = len(before)
        cdef unsigned char[256] is_special = [escape is not None for escape in escapes]
        cdef bytearray output = bytearray()
        cdef Text* cells
        cdef Text cell
        cdef Bytes out
        for row in range(self.rows):
            cells, need = self.cells + row * self.width, markup
            for at in range(self.width):
                need += 6 * cells[at].size  # the longest escape
            if used + need > room:
                room = max(used + need, 2 * room, 2 * len(self.data) + markup * min(self.rows, 1 << 16))
                PyByteArray_Resize(output, room)
            out = <Bytes>PyByteArray_AS_STRING(output) + used
            for at in range(count):
                out = put(out, text_of(<bytes>before[at]))
                cell = cells[positions.data.as_ints[at]] if positions.data.as_ints[at] >= 0 else Text(NULL, 0)
                if not cell.size or bare[at]:
                    out = put(out, cell if cell.size else text_of(null))
                    continue
                out[0] = quote
                out += quote_size
                for i in range(cell.size):
                    if is_special[cell.start[i]]:
                        out = put(out, text_of(<bytes>escapes[cell.start[i]]))
                    else:
                        out[0] = cell.start[i]
                        out += 1
                out[0] = quote
                out += quote_size
            used = put(out, text_of(after)) - <Bytes>PyByteArray_AS_STRING(output)
        return PyByteArray_AS_STRING(output)[:used]


cdef inline Bytes put(Bytes out, Text text) noexcept:
    memcpy(out, text.start, text.size)
    return out + text.size
