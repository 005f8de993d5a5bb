"""Pairs of key=value on each line."""

import re

from streamer.logs.fields import field_reader
from streamer.logs.format import LogFormat

_PAIR = re.compile(r'([^\s="]+)(?:(=)(?:"((?:[^"\\]|\\.)*)"(?!\S)|([^\s"]\S*)|(?!\S)|("))|)|\S')
_ESCAPE = re.compile(r"\\(?:x[0-7][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5}|.)", re.IGNORECASE)
_ESCAPES = dict(zip('abfnrtv"/\\', '\a\b\f\n\r\t\v"/\\', strict=True))


def _parse(line: bytes) -> dict[str, str]:
    record = {}
    for key, equals, quoted, bare, unclosed in _PAIR.findall(line.decode()):
        if unclosed:
            raise ValueError(f"the quote after {key[:40]}= is not closed")
        if equals:
            record[key] = bare or (_unescaped(quoted) if "\\" in quoted else quoted)
    return record


def _unescaped(text: str) -> str:
    """The escapes of JSON and of Go. Any other backslash stays."""

    def plain(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])

    return _ESCAPE.sub(plain, text).encode("utf-16", "surrogatepass").decode("utf-16")


FORMAT = LogFormat(lambda job: field_reader(job, "logfmt", _parse))
