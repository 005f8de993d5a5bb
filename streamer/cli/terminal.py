"""Messages for people."""

import sys
from contextlib import suppress

from streamer.names import escaped, without_secrets


def printable(text: str) -> str:
    return escaped(without_secrets(text))


def say(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(f"streamer: {printable(text)}", file=sys.stderr)
