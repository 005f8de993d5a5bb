"""Paths and URLs as they may be shown."""

import re
from collections.abc import Sequence

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]{0,30}://)(.*)", re.DOTALL)


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def display_name(location: str) -> str:
    """Valid text, even for a path that is not, and a URL without its login or query."""
    if url := _URL.match(location):
        # A password may hold any character unescaped, so all up to the last @ is taken for a login,
        # unless a query has plainly begun before it.
        rest = url[2] if re.match(r"[^:@/]*(:\d+)?/[^@]*\?", url[2]) else url[2].rpartition("@")[2]
        location = url[1] + re.split(r"[?#]", rest, maxsplit=1)[0]
    return location.encode(errors="backslashreplace").decode()


def without_secrets(message: str) -> str:
    """A message with every URL in it reduced to its `display_name`."""
    return re.sub(r"://\S+", lambda url: display_name("x" + url[0])[1:], message)


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
