"""Pairs of key=value on each line."""

import re

import msgspec

from streamer.logs.fields import FieldReader
from streamer.logs.format import LogFormat, Setting
from streamer.logs.ids import may_hold_an_id
from streamer.traces.spans import Fields

_PAIR = re.compile(
    r"""([^\s="]+)(?:(=)(?:"((?:[^"\\]|\\.)*+)"(?!\S)|'((?:[^'\\]|\\.)*+)'(?!\S)|([^\s"]\S*)|(?!\S)|("))|)|\S"""
)
_starts_with_pairs = re.compile(rb"""\s*[\w.@-]++=(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\S*+)\s+[\w.@-]++=""").match
_ESCAPE = re.compile(r"\\(?:x[0-7][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5}|.)", re.IGNORECASE)
_ESCAPES = dict(zip("abfnrtv\"'/\\", "\a\b\f\n\r\t\v\"'/\\", strict=True))


def parse_pairs(line: str) -> dict[str, str]:
    record = {}
    for key, equals, double, single, bare, unclosed in _PAIR.findall(line):
        if unclosed:
            raise ValueError(f"the quote after {key[:40]}= is not closed")
        if equals:
            quoted = double or single
            record[key] = bare or (_unescaped(quoted) if "\\" in quoted else quoted)
    return record


class LogfmtReader(msgspec.Struct, frozen=True):
    fields: FieldReader

    def __call__(self, text: bytes, setting: Setting) -> Fields | None:
        try:
            record = self.parse(text, setting)
        except ValueError as error:
            if not may_hold_an_id(text):
                return None
            if isinstance(error, UnicodeError):
                raise
            raise ValueError(f"the line is not logfmt ({error}); see --format") from None
        return self.fields.read(record, setting, text)

    def parse(self, text: bytes, setting: Setting) -> dict[str, str]:
        return parse_pairs(text.decode())


def _unescaped(text: str) -> str:
    """The escapes of JSON and of Go. Any other backslash stays."""

    def plain(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])

    paired = _ESCAPE.sub(plain, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return paired.encode(errors="backslashreplace").decode()


FORMAT = LogFormat(lambda job: LogfmtReader(FieldReader.of(job)), _starts_with_pairs)
