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
    return not isinstance(compiled(pattern), re.Pattern)


@lru_cache
def compiled(pattern: str) -> Any:
    """It has `search`, as a pattern of `re` does."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(_for_re2(pattern), options)
    except re2.error:
        return re.compile(pattern)


def first_group(pattern: str, text: str) -> str | None:
    """The group named trace, or else the first, or else the whole match."""
    found = (own := compiled(pattern)).search(text)
    return found and found.group("trace" if "trace" in own.groupindex else min(1, own.groups))  # type: ignore[no-any-return]


@lru_cache
def time_finder(format: str) -> re.Pattern[str]:
    parts = re.split("%(.)", format)
    return re.compile(
        "".join(_DIRECTIVES.get(own, r"\S+") if at % 2 else re.escape(own) for at, own in enumerate(parts))
    )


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
