"""Users' regular expressions. They run in RE2, in linear time, unless they need what only Python's engine has."""

import re
from functools import lru_cache
from typing import Any

from streamer.errors import UsageError

# In Python these take letters and digits of any script, and in RE2 only ASCII.
_CLASSES = {"w": r"\pL\pN_", "d": r"\p{Nd}", "s": r"\s\pZ\v\x1c-\x1f\x85"}
_TOKEN = re.compile(r"\\.|\[\^?\]?|\]|\{,", re.DOTALL)
_DIRECTIVES = dict.fromkeys("dmHIMSy", r"\d\d?") | {"Y": r"\d{4}", "f": r"\d{1,6}", "j": r"\d{1,3}", "%": "%"}
_DIRECTIVES |= dict.fromkeys("aAbBpZ", r"[A-Za-z]{2,9}") | {"z": r"(?:Z|[+-]\d\d:?\d\d)"}


def check_pattern(option: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(f"{option} is not valid: {error}; a named group is (?P<trace>...)") from None


def is_linear(pattern: str) -> bool:
    return not (isinstance(_compiled(pattern), re.Pattern) or _has_boundary(pattern))


def search(pattern: str, text: str) -> Any:
    """Gives a match with the methods of one of `re`, or None."""
    if _has_boundary(pattern) and not text.isascii():  # To RE2, a word ends at any letter that is not ASCII.
        return re.search(pattern, text)
    return _compiled(pattern).search(text)


def first_group(pattern: str, text: str) -> str | None:
    found = search(pattern, text)
    return found and found.group(id_group(pattern))  # type: ignore[no-any-return]


@lru_cache
def id_group(pattern: str) -> int:
    """Gives the number of the group named trace, or else of the first, or else of the whole match."""
    regex = re.compile(pattern)
    return regex.groupindex.get("trace", min(1, regex.groups))


def time_pattern(format: str) -> str:
    """Gives a pattern for the times that a format of strptime's spells."""
    literals_and_directives = re.split("%(.)", format)
    return "".join(
        _DIRECTIVES.get(part, r"\S+") if at % 2 else re.escape(part)
        for at, part in enumerate(literals_and_directives)
    )


@lru_cache
def _has_boundary(pattern: str) -> bool:
    return any(token in (r"\b", r"\B") for token in _TOKEN.findall(pattern))


@lru_cache
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(_for_re2(pattern), options)
    except re2.error:
        return re.compile(pattern)


def _for_re2(pattern: str) -> str:
    is_in_class = False

    def respelled(token: re.Match[str]) -> str:
        nonlocal is_in_class
        text = token[0]
        if text[0] in "[]":
            is_in_class = not text.endswith("]") if is_in_class else text != "]"
        elif text == "{,":
            return text if is_in_class else "{0,"
        elif members := _CLASSES.get(text[1].lower()):
            if text[1].islower():
                return members if is_in_class else f"[{members}]"
            return text if is_in_class else f"[^{members}]"
        return r"\z" if text == r"\Z" else text

    return _TOKEN.sub(respelled, pattern)
