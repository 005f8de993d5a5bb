"""The spellings of ids."""

import re

_is_no_id = re.compile(r"(?i)|(0x)?[0-]+|null|none|nil|undefined|n/a|<nil>|\(null\)|root").fullmatch
_is_counter = re.compile(r"\d{1,11}|req-[0-9a-z]{1,5}").fullmatch
_is_prefixed = re.compile(r"0[xX][0-9a-fA-F]+").fullmatch
_is_padded = re.compile(r"0{16}[0-9a-fA-F]{16}").fullmatch
TRACEPARENT = r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}"
_traceparent = re.compile(TRACEPARENT).match
_wrapped_trace = re.compile(r"projects/[^/]+/traces/(\w+)|(?:Self=[^;]+;)?Root=([\w-]+)").match
_NAMES_ID = (
    r"(?i:(?:trace|request|req|correlation)[-_. ]?id|traceparent)"
    r"""\\?["']?(?:=>?|: ?| = )\\?["'\[]?"""
)
# An id's key with a value after it. It is a hint, for choices that come before a line is read.
ID_HINT = rf"{_NAMES_ID}(?![0-]*+(?![\w-])|(?i:null|none|nil|undefined)\b|\d{{1,11}}+(?![\w-]))\w"
_has_id_hint = re.compile(ID_HINT.encode()).search


def id_text(value: object, role: str) -> str:
    """Drops any 0x, and gives an empty text for what stands for no id. Raises ValueError."""
    if value is None:
        return ""
    if type(value) not in (str, int):
        raise ValueError(f"the {role} is neither text nor a whole number")
    text = str(value)
    if _is_no_id(text):
        return ""
    return text[2:] if _is_prefixed(text) else text


def trace_id(value: object) -> str:
    """Also takes an id out of Google's and Amazon's wrappings, and drops the padding of a 64-bit one."""
    text = id_text(value, "trace")
    if _is_padded(text):
        return text[16:]
    if wrapped := _wrapped_trace(text):
        return trace_id(wrapped[1] or wrapped[2])
    return text


def request_id(value: object) -> str:
    """A bare counter starts again in every process, so it would join requests that have nothing in common."""
    text = id_text(value, "request id") if type(value) in (str, int) else ""
    return "" if _is_counter(text) else text


def span_id(value: object, role: str) -> str:
    """Keeps a lone 0, which is an id if some span of the trace has it."""
    return "0" if str(value) == "0" else id_text(value, role)


def from_traceparent(text: str) -> tuple[str, str]:
    """Gives the trace and the caller, or empty texts."""
    parts = _traceparent(text)
    return (trace_id(parts[1]), id_text(parts[2], "caller")) if parts else ("", "")


def may_hold_an_id(line: bytes) -> bool:
    return bool(_has_id_hint(line.replace(b"\0", b"")))
