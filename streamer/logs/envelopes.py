"""What container runtimes and the journal put around a program's lines."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from streamer.engine.records import FOLD
from streamer.logs.decoding import json_decoder
from streamer.traces.times import spelled


class Wrapped(msgspec.Struct, gc=False):
    """A line of a program's, or a piece of one."""

    text: bytes
    stream: object = None
    is_whole: bool = True  # or the last piece
    time: str | None = None
    service: str | None = None
    fields: Mapping[str, Any] | None = None


class Envelope(NamedTuple):
    title: str
    unwrap: Callable[[bytes], Wrapped | None]  # None for a line that has no such envelope
    piece_mark: Callable[[bytes, int], int] = lambda data, stop: (
        -1
    )  # finds the last line before `stop` that may be a piece


_cri = re.compile(
    rb"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) (stdout|stderr) ([FP])(?::\S*)?(?: |$)"
).match
_compose = re.compile(rb"([a-zA-Z0-9][\w.-]{0,80}?)[-_]\d{1,3} +\| ?").match


def _unwrap_cri(line: bytes) -> Wrapped | None:
    found = _cri(line)
    return found and Wrapped(line[found.end() :], found[2], found[3] == b"F", found[1].decode())


class _Docker(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    log: str
    time: str
    stream: str = ""
    attrs: dict[str, str] | None = None


_decode_docker = json_decoder(_Docker)
_decode_entry = json_decoder(dict[str, Any])


def _unwrap_docker(line: bytes) -> Wrapped | None:
    try:
        own = _decode_docker(line)
    except (ValueError, RecursionError):
        return None
    service = own.attrs and (own.attrs.get("com.docker.compose.service") or own.attrs.get("tag"))
    is_whole = own.log.endswith("\n")
    text = own.log.encode()
    return Wrapped(
        text.rstrip(b"\r\n") if is_whole else text, own.stream, is_whole, own.time, service or None, own.attrs
    )


def _unwrap_journal(line: bytes) -> Wrapped | None:
    try:
        entry = _decode_entry(line)
        time, message = spelled(1000 * int(entry["__REALTIME_TIMESTAMP"])), entry.pop("MESSAGE", None) or ""
        text = (
            message.encode() if isinstance(message, str) else bytes(list(message))
        )  # as it has colour codes
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    names = (entry.get(key) for key in ("CONTAINER_NAME", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_COMM"))
    service = next((name.removesuffix(".service") for name in names if name and isinstance(name, str)), None)
    fields = {key: value for key, value in entry.items() if not key.startswith("_")}
    if "CONTAINER_ID" not in entry:  # Docker gives all that goes to stderr the level of an error.
        fields["level"] = entry.get("PRIORITY")
    stream = service, str(entry.get("_PID")), str(entry.get("PRIORITY"))
    is_piece = entry.get("_LINE_BREAK") == "line-max" or (
        entry.get("CONTAINER_PARTIAL_MESSAGE") == "true" and entry.get("CONTAINER_PARTIAL_LAST") != "true"
    )
    return Wrapped(text, stream, not is_piece, time, service, fields)


def _unwrap_compose(line: bytes) -> Wrapped | None:
    found = _compose(line)
    return found and Wrapped(line[found.end() :], found[1], service=found[1].decode())


def _last(*marks: bytes) -> Callable[[bytes, int], int]:
    return lambda data, stop: max(data.rfind(mark, 0, stop) for mark in marks)


_has_cri_piece = re.compile(rb"P(?<=(?:out|err) P)").search  # far quicker than looking for the whole words


def _cri_piece_mark(data: bytes, stop: int) -> int:
    return stop - 1 if _has_cri_piece(data, 0, stop) else -1


def _docker_piece_mark(data: bytes, stop: int) -> int:
    """Nearly always every line's text ends in a line end, which counting shows."""
    whole = data.count(b'\\n","stream":', 0, stop) or data.count(b'\\n", "stream":', 0, stop)
    return -1 if whole == data.count(b"\n", 0, stop) and b'\\\\n",' not in data else stop - 1


ENVELOPES = {
    "cri": Envelope("CRI", _unwrap_cri, _cri_piece_mark),
    "docker": Envelope("Docker's json-file", _unwrap_docker, _docker_piece_mark),
    "journal": Envelope("journald's JSON", _unwrap_journal, _last(b"line-max", b"CONTAINER_PARTIAL_MESSAGE")),
    "compose": Envelope("Docker Compose's prefixes", _unwrap_compose),
}


def joined(envelope: Envelope, lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Wrapped, bytes]]:
    """Whole lines, each with the place of its first piece and its pieces as they were. The last may be cut."""
    pieces: dict[object, list[tuple[int, Wrapped, bytes]]] = {}
    for place, raw in lines:
        line = envelope.unwrap(raw) or Wrapped(raw)
        if line.is_whole and line.stream not in pieces:
            yield place, line, raw
            continue
        pieces.setdefault(line.stream, []).append((place, line, raw))
        if line.is_whole:
            yield _join(pieces.pop(line.stream))
    yield from map(_join, pieces.values())


def _join(pieces: list[tuple[int, Wrapped, bytes]]) -> tuple[int, Wrapped, bytes]:
    place, first, _ = pieces[0]
    first.text, first.is_whole = b"".join(piece.text for _, piece, _ in pieces), pieces[-1][1].is_whole
    return place, first, FOLD.join(raw for _, _, raw in pieces)
