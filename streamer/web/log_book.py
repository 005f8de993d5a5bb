"""The log as the dashboard shows it, with the job that each message is from."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from streamer.names import display_name, without_secrets

MAX_ENTRIES, MAX_NOTES = 2000, 20


class Speaker(NamedTuple):
    """Whose work the current task is doing."""

    name: str | None  # None keeps its messages out of the log
    notes: list[str]  # gets what the job says of its input


speaker = ContextVar("speaker", default=Speaker("dashboard", []))  # noqa: B039


class LogBook(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.entries: deque[dict[str, Any]] = deque(maxlen=MAX_ENTRIES)

    def emit(self, record: logging.LogRecord) -> None:
        level = "error" if record.levelno >= logging.ERROR else record.levelname.lower()
        message, (name, notes) = display_name(without_secrets(record.getMessage())[:2000]), speaker.get()
        if name:
            self.entries.append({"time": record.created, "level": level, "source": name, "message": message})
        is_note = level in ("info", "warning") and not record.name.startswith(
            ("streamer.web", "streamer.runners.daemon")
        )
        if is_note and len(notes) < MAX_NOTES and message not in notes:
            notes.append(message)

    @contextmanager
    def attached(self) -> Iterator[None]:
        def is_logged(record: logging.LogRecord) -> bool:
            return bool(speaker.get().name)

        logger = logging.getLogger("streamer")
        others = logger.handlers[:]
        logger.addHandler(self)
        for handler in others:
            handler.addFilter(is_logged)
        try:
            yield
        finally:
            logger.removeHandler(self)
            for handler in others:
                handler.removeFilter(is_logged)
