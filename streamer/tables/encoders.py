"""Columns of canonical text to the bytes that a sink takes: always one line for each row."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import msgspec

_encode_lines = msgspec.json.Encoder().encode_lines
_JSON_ESCAPES = tuple(
    msgspec.json.encode(chr(b))[1:-1] if b < 32 or b in b'"\\' else None for b in range(256)
)
_SQL_SPECIAL = {"\\": "\\\\", "'": "''", "\n": "\\n", "\r": "\\r", "\0": "\\0", "\x1a": "\\Z"}
_SQL_ESCAPES = str.maketrans(_SQL_SPECIAL)


class Template(NamedTuple):
    """An encoding, spelled out for the kernel."""

    before: tuple[bytes, ...]  # each value
    after: bytes
    bare: tuple[bool, ...]
    quote: bytes = b'"'
    null: bytes = b"null"
    escapes: tuple[bytes | None, ...] = _JSON_ESCAPES  # by byte


class RowEncoder(Protocol):
    def template(self) -> Template: ...

    def decode(self, line: bytes) -> list[str | None]:
        """One row, for display."""

    def encode(self, columns: Sequence[list[str]]) -> bytes: ...


def split_rows(data: bytes) -> list[bytes]:
    """With their line ends. Unlike `bytes.splitlines`, this searches with memchr."""
    return io.BytesIO(data).readlines()


def _shown(value: msgspec.Raw) -> str | None:
    text = bytes(value).decode()
    return None if text == "null" else msgspec.json.decode(text, type=str) if text.startswith('"') else text


def _json_values(column: list[str], is_bare: bool) -> Iterable[object]:
    if "" not in column:
        return map(msgspec.Raw, column) if is_bare else column
    if is_bare:
        return [msgspec.Raw(value) if value else None for value in column]
    return [value or None for value in column]


@lru_cache(maxsize=256)
def _row_type(names: tuple[str, ...]) -> Any:
    fields = [f"f{number}" for number in range(len(names))]
    return msgspec.defstruct("Row", fields, rename=dict(zip(fields, names, strict=True)), gc=False)


class JsonObjects(NamedTuple):
    names: tuple[str, ...]
    bare: tuple[bool, ...]  # for each column, whether it is written without quotes
    table: str | None = None  # a first value for every row, under the first name

    def decode(self, line: bytes) -> list[str | None]:
        values = list(msgspec.json.decode(line, type=dict[str, msgspec.Raw]).values())
        return list(map(_shown, values[self.table is not None :]))

    def template(self) -> Template:
        before = [b"," + msgspec.json.encode(name) + b":" for name in self.names]
        if self.table is not None:
            before[:2] = [before[0] + msgspec.json.encode(self.table) + before[1]]
        return Template((b"{" + before[0][1:], *before[1:]), b"}\n", self.bare)

    def encode(self, columns: Sequence[list[str]]) -> bytes:
        values = list(map(_json_values, columns, self.bare))
        if self.table is not None:
            values.insert(0, repeat(self.table, len(columns[0])))
        if any(map(re.compile(r'["\\\x00-\x1f]').search, self.names)):  # A Struct cannot have such names.
            return _encode_lines(
                [dict(zip(self.names, row, strict=True)) for row in zip(*values, strict=True)]
            )
        return _encode_lines(list(map(_row_type(self.names), *values)))


class JsonArrays(NamedTuple):
    """`[1,"a"],` on each line."""

    bare: tuple[bool, ...]

    def decode(self, line: bytes) -> list[str | None]:
        return list(map(_shown, msgspec.json.decode(line.rstrip(b","), type=list[msgspec.Raw])))

    def template(self) -> Template:
        return Template((b"[", *[b","] * (len(self.bare) - 1)), b"],\n", self.bare)

    def encode(self, columns: Sequence[list[str]]) -> bytes:
        rows = list(zip(*map(_json_values, columns, self.bare), strict=True))
        return _encode_lines(rows).replace(b"\n", b",\n")


class SqlTuples(NamedTuple):
    """`(1,'a'),` on each line, for a MySQL session that has backslash escapes."""

    bare: tuple[bool, ...]

    def decode(self, line: bytes) -> list[str | None]:
        plain = {escape: character for character, escape in _SQL_SPECIAL.items()}
        return [
            None if bare == "NULL" else bare or re.sub(r"\\.|''", lambda escape: plain[escape[0]], quoted)
            for quoted, bare in re.findall(r"'((?:[^']+|'')*)'|([^(),']+)", line.decode())
        ]

    def template(self) -> Template:
        escapes = tuple(_SQL_SPECIAL.get(chr(byte), "").encode() or None for byte in range(256))
        return Template((b"(", *[b","] * (len(self.bare) - 1)), b"),\n", self.bare, b"'", b"NULL", escapes)

    def encode(self, columns: Sequence[list[str]]) -> bytes:
        slots, cells = [], []
        for column, is_bare in zip(columns, self.bare, strict=True):
            quote = "" if is_bare else "'"
            if not is_bare and any(map("".join(column).__contains__, _SQL_SPECIAL)):
                column = [value.translate(_SQL_ESCAPES) for value in column]
            if "" in column:
                column, quote = [f"{quote}{value}{quote}" if value else "NULL" for value in column], ""
            slots.append(f"{quote}%s{quote}")
            cells.append(column)
        template = f"({','.join(slots)}),\n"
        return "".join(map(template.__mod__, zip(*cells, strict=True))).encode()
