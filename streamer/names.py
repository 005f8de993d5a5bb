"""Paths, URLs and other text as they may be shown."""

import re
from collections.abc import Sequence

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{0,30}://")
_DATABASE_OPTIONS = re.compile(
    r"\?(?:[^?@]*&)?(?:password|passfile|user|host|ssl[\w-]*|unix_socket|options|application_name)="
)
# A host and a query with a value, or what can only be a host and then a path.
_is_web_address = re.compile(
    r"[^:@/?#]*(?::\d+)?(?:/[^@?]*)?\?[^@]*=|"
    r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[^]]*\])(?::\d+)?/[^?#]*(?:$|\?[^@]*(?:=|$))"
).match
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def split_login(url: str) -> tuple[str, str, str]:
    """Its scheme with the ://, any login, and the rest. A password may hold any character unescaped.

    So all up to the last @ is taken for a login, unless that @ is plainly in a path or a query.
    """
    scheme, _, rest = url.partition("://")
    if scheme.lower() in ("http", "https"):
        start = re.split("[/?#]", rest, maxsplit=1)[0].rfind("@") + 1
        is_plain = _is_web_address(rest[start:]) or (not start and re.match(r"[^:/?#]*[/?#]", rest))
        at = start - 1 if is_plain else rest.rfind("@")
    else:
        at = rest.rfind("@", 0, options.start() if (options := _DATABASE_OPTIONS.search(rest)) else None)
    return f"{scheme}://", rest[: max(0, at)], rest[at + 1 :]


def display_name(location: str) -> str:
    """Valid text, even for a path that is not, and a URL without its login or query."""
    if is_url(location):
        scheme, _, rest = split_login(location)
        location = scheme + re.split(r"[?#]", rest, maxsplit=1)[0]
    return location.encode(errors="backslashreplace").decode()


def without_secrets(message: str) -> str:
    """A message with every URL in it reduced to its `display_name`."""
    return re.sub(r"[a-zA-Z]{1,12}://\S+", lambda url: display_name(url[0]), message)


def escaped(text: str) -> str:
    """One line, in which a file name or a record cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
