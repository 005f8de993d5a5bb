"""Takes paths and URLs apart, and makes them and other text fit to show: without secrets or control characters."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from streamer import registry

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{0,30}://")
# The query of a database URL, known by one of its usual keys. An @ after this is in a value, and ends no login.
_DATABASE_OPTIONS = re.compile(
    r"\?(?:[^?@]*&)?(?:password|passfile|user|host|ssl[\w-]*|unix_socket|options|application_name)="
)
# It matches an address that plainly starts with its host, so that no @ in it can end a login. The first alternative is
# any host with a query, as in host/path?key=a@b. The second is a dotted name, localhost or an IPv6 address, followed by
# a path, as in example.com/a@b.
_is_web_address = re.compile(
    r"[^:@/?#]*(?::\d+)?(?:/[^@?]*)?\?[^@]*=|"
    r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[^]]*\])(?::\d+)?/[^?#]*(?:$|\?[^@]*(?:=|$))"
).match
# C0 and C1 controls, Unicode's bidirectional overrides and isolates, and lone surrogates.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def scheme_of(location: str) -> str:
    """Returns the scheme of a URL in lower case and with its ://, or "" for anything else."""
    match = _URL.match(location)
    return match[0].lower() if match else ""


def has_wildcards(path: str) -> bool:
    return any(character in path for character in "*?[")


def before_wildcard(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0]


def fits_glob(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Tells whether a glob names a path or a folder above it. Both are split at their slashes."""
    if not patterns:
        return True
    if not names:
        return False
    if patterns[0] == "**":
        return fits_glob(names, patterns[1:]) or fits_glob(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and fits_glob(names[1:], patterns[1:])


def without_codec_suffix(name: str) -> str:
    """Takes any suffix of compression, such as .gz, off a name."""
    for codec in map(registry.load, registry.CODECS.values()):
        if name.lower().endswith(codec.suffixes):
            return name.rpartition(".")[0]
    return name


def is_rejects_name(name: str) -> bool:
    """Tells whether a file is named as a run names its rejects, even if it has since been compressed."""
    return without_codec_suffix(name).endswith(".rejects.jsonl")


def is_web_url(location: str) -> bool:
    return scheme_of(location) in ("http://", "https://")


def split_login(url: str) -> tuple[str, str, str]:
    """Splits a URL into its scheme with the ://, its login (user:password) or "", and the rest.

    A password may hold any character unescaped. So all up to the last @ is taken for the login,
    unless that @ is plainly in a path or a query.
    """
    scheme, _, rest = url.partition("://")
    if is_web_url(url):
        login_end = _web_login_end(rest)
    elif scheme_of(url) in registry.STORES:
        login_end = _bucket_login_end(rest)
    else:
        login_end = _database_login_end(rest)
    return f"{scheme}://", rest[: max(0, login_end)], rest[login_end + 1 :]


def _web_login_end(address: str) -> int:
    """Returns the index of the @ that ends the login in an http(s) URL without its scheme, or -1."""
    authority = re.split("[/?#]", address, maxsplit=1)[0]
    at_sign = authority.rfind("@")
    if _is_web_address(address[at_sign + 1 :]):
        return at_sign
    if at_sign < 0 and re.match(r"[^:/?#]*[/?#]", address):  # With no colon, no password can have begun.
        return -1
    return address.rfind("@")  # A password may have an unescaped /, ? or #, which has cut `authority` short.


def _bucket_login_end(address: str) -> int:
    """Returns the index of the @ that ends the login in a bucket's URL without its scheme, or -1.

    An object's key may have an @ too. A bucket's name has no colon and no @, so either shows a login.
    """
    bucket = address.partition("/")[0]
    return address.rfind("@") if ":" in bucket or "@" in bucket else -1


def _database_login_end(address: str) -> int:
    """Returns the index of the last @ before any connection options in a URL without its scheme, or -1."""
    options = _DATABASE_OPTIONS.search(address)
    options_start = options.start() if options else len(address)
    return address.rfind("@", 0, options_start)


def display_name(location: str) -> str:
    """Returns a path or URL as it may be shown: as valid Unicode, and without a URL's login or query."""
    if is_url(location):
        scheme, _, rest = split_login(location)
        # In a bucket, # may be part of a key, and ? a wildcard.
        query_start = r"\?[\w-]+=" if scheme_of(location) in registry.STORES else "[?#]"
        location = scheme + re.split(query_start, rest, maxsplit=1)[0]
    return location.encode(errors="backslashreplace").decode()


def without_secrets(message: str) -> str:
    """Reduces every URL in a message to its `display_name`."""
    return re.sub(r"[a-zA-Z]{1,12}://\S+", lambda url: display_name(url[0]), message)


def escaped(text: str) -> str:
    """Escapes control characters, so that a file name or a record stays on one line and cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)  # The slice drops the quotes.


def counted(count: int, noun: str) -> str:
    """Spells a count with its noun, as in "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    """Cuts a text after `most` characters, and marks the cut."""
    return text if len(text) <= most else f"{text[:most]}…"


def list_briefly(names: Sequence[str], most: int = 10) -> str:
    """Lists the first `most` names, and says how many more there are."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most} more"
    return listed
