"""Failures, sorted by what happens next. A message gives the place, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class StreamerError(Exception):
    """The job stopped, and published nothing."""

    may_pass = False  # whether waiting could mend it


class UsageError(StreamerError):
    """The job cannot run as it was given: fix the command."""


class OutputError(StreamerError):
    """The output cannot be written, whatever the input."""


class RejectedError(StreamerError):
    """The job stopped because of its rejects, so those are kept for the user to read."""


class OutputClosedError(StreamerError):
    """The program that read our output has gone, as `head` does."""


@contextmanager
def explained(action: str, remedy: str = "") -> Iterator[None]:
    """Turns an OSError into "cannot ACTION: cause; REMEDY"."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        raise StreamerError(f"{message}; {remedy}" if remedy else message) from error


@contextmanager
def first_failure() -> Iterator[None]:
    """Raises what stopped a task group, in place of the group of exceptions."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__
