"""The log, on stderr and in a JSON Lines file."""

import json
import logging
import sys
from datetime import UTC, datetime

from streamer.cli.terminal import say
from streamer.errors import explained
from streamer.names import display_name, without_secrets


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.CRITICAL:  # What ends the program is said once, by `main`.
            level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
            say(level + record.getMessage())


class _File(logging.FileHandler):
    _has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not self._has_failed:
            say(f"warning: cannot write the log to {self.baseFilename}: {sys.exception()}")
        self._has_failed = True


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": "error" if record.levelno >= logging.ERROR else record.levelname.lower(),
            "source": record.name,
            "message": without_secrets(record.getMessage()),
        }
        return json.dumps(entry, separators=(",", ":"))


def log_to_terminal(level: str, quiet: bool) -> None:
    logger = logging.getLogger("streamer")
    logger.setLevel(level.upper())
    logger.addHandler(_Terminal(logging.ERROR if quiet else logging.NOTSET))
    logging.getLogger("psycopg").addHandler(
        logging.NullHandler()
    )  # It would tell of a lost connection again.


def log_to_file(path: str) -> None:
    with explained(f"write {display_name(path)}"):
        handler = _File(path)
    handler.setFormatter(_JsonLines())
    logging.getLogger("streamer").addHandler(handler)
