"""Ids: their spellings, and finding them in text."""

import re
from collections.abc import Iterator

from streamer.traces.spans import five_fields

_is_no_id = re.compile(r"(?i)|(0x)?[0-]+|null|none|nil|undefined|n/a|<nil>|\(null\)").fullmatch
_is_counter = re.compile(r"\d{1,11}|req-[0-9a-z]{1,5}").fullmatch
_is_prefixed = re.compile(r"0[xX][0-9a-fA-F]+").fullmatch
_is_padded = re.compile(r"0{16}[0-9a-fA-F]{16}").fullmatch
_traceparent = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}").match
_wrapped_trace = re.compile(r"projects/[^/]+/traces/(\w+)|(?:Self=[^;]+;)?Root=([\w-]+)").match
_PREFIX = r"(?:x[-_]b3[-_]|x[-_]|otel[._]?|dd\.|http\.)?"
_NAMED = re.compile(
    rf"(?<![\w-]){_PREFIX}"
    r"(?:(?P<trace>trace[-_. ]?id)|(?P<caller>parent[-_.]?(?:span[-_.]?)?id)|(?P<span>span[-_. ]?id)"
    r"|(?P<request>(?:request|req|correlation)[-_. ]?id)|(?P<traceparent>traceparent))"
    r"""\\?["']?(?:=>?|: ?| = )\\?["'\[]?(?P<value>\w(?:[\w./-]{0,126}\w)?)(?:\\?["'])?""",
    re.IGNORECASE | re.ASCII,
)
_HEX = "[0-9a-f]"
_BRACKETED = re.compile(
    rf"\[(?:(?P<service>[\w.-]{{0,80}}),)?(?P<trace>{_HEX}{{32}}|{_HEX}{{16}})[-,](?P<span>{_HEX}{{16}})(?:,\w{{0,16}})?\]"
    rf"|\[(?P<request>{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}})\](?= )"
)
_BRACKETS_WITHIN = 250
_HINT = re.compile(r"[iI][dD]\\?[\"']? ?[=:]|traceparent").search


def id_text(value: object, role: str) -> str:
    """Without 0x, or empty if it stands for none. Raises ValueError."""
    if type(value) is not str:
        if value is not None and type(value) is not int:
            raise ValueError(f"the {role} is neither text nor a whole number")
        value = "" if value is None else str(value)
    if value[:1] in "0-nNu<(":
        if _is_no_id(value):
            return ""
        if _is_prefixed(value):
            return value[2:]
    return value


def trace_id(value: object) -> str:
    """A 64-bit one is in its short form."""
    text = id_text(value, "trace")
    if text[:1] in "0pRS":
        if _is_padded(text):
            return text[16:]
        if wrapped := _wrapped_trace(text):
            return trace_id(wrapped[1] or wrapped[2])
    return text


def request_id(value: object) -> str:
    """A bare counter starts again in every process, so it would join requests that have nothing in common."""
    text = id_text(value, "request id") if type(value) in (str, int) else ""
    return "" if _is_counter(text) else text


def from_traceparent(value: object) -> tuple[str, str]:
    """The trace and the caller, or empty texts."""
    parts = _traceparent(value[0] if isinstance(value, list) and value else str(value))
    return (trace_id(parts[1]), id_text(parts[2], "caller")) if parts else ("", "")


def ids_in(text: str) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """Each id that the text names, with its role and its place."""
    for found in _NAMED.finditer(text) if _HINT(text) else ():
        role = next(role for role in ("trace", "span", "caller", "request", "traceparent") if found[role])
        yield role, found["value"], found.span()
    if "[" in text and (bracketed := _BRACKETED.search(text, 0, _BRACKETS_WITHIN)):
        for role, value in bracketed.groupdict().items():
            if value:
                yield role, value, bracketed.span()


def may_hold_an_id(line: bytes) -> bool:
    return bool(five_fields(line)) or any(
        trace_id(value)
        if role == "trace"
        else request_id(value)
        if role == "request"
        else role == "traceparent"
        for role, value, _ in ids_in(line.decode(errors="replace").replace("\0", ""))
    )
