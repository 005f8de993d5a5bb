"""Messages for people."""

import re
import sys
from contextlib import suppress

from streamer.names import without_secrets

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line with no secrets, in which a file name or a record cannot steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], without_secrets(text))


def say(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(f"streamer: {printable(text)}", file=sys.stderr)
