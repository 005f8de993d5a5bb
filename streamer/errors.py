"""Defines streamer's errors, sorted by what happens next. A message gives the place, the cause and the remedy."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class StreamerError(Exception):
    """The job stopped, and published nothing, so its output is as it was."""

    is_transient = False  # whether the failure may be temporary, so that a retry could succeed


class UsageError(StreamerError):
    """The job cannot run as it was given: fix the command."""


class OutputError(StreamerError):
    """The output cannot be written, whatever the input."""


class DeniedError(OutputError):
    """The database's user lacks a privilege."""


class ForbiddenError(StreamerError):
    """An object store has refused our credentials, or what they asked for."""


class ShrunkError(StreamerError):
    """Replacing a table would leave it with fewer than half of the rows that it has."""


class RejectedError(StreamerError):
    """The job stopped because of its rejects, so those are kept for the user to read."""


class NotFoundError(StreamerError):
    """No trace has the id that was asked for."""


class OutputClosedError(StreamerError):
    """The program that read our output has gone, as `head` does."""


@contextmanager
def explained(action: str, remedy: str = "") -> Iterator[None]:
    """Turns an OSError into a StreamerError that says "cannot ACTION: cause; REMEDY"."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        raise StreamerError(f"{message}; {remedy}" if remedy else message) from error


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns the failure to import a library into the advice to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, f"{purpose} needs {error.name}") from None


def missing_extra(extra: str, problem: str) -> UsageError:
    """Makes the error for a missing library. Its command adds the extra to this very installation, from any folder."""
    import shlex

    command = shlex.join([sys.executable, "-m", "pip", "install", f"streamer-pipeline[{extra}]"])
    return UsageError(f"{problem}; give streamer its {extra} extra: {command}")


@contextmanager
def raising_first_failure() -> Iterator[None]:
    """Unwraps a task group's ExceptionGroup, and raises the first exception in it."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__  # This keeps its own cause, and hides the group from the traceback.


def shortage_message(error: BaseException) -> str | None:
    """Returns the message for an error that comes of running out of memory or threads, and None for any other."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "ran out of memory; try fewer --workers, or a smaller --buffer-size or --chunk-size"
    if isinstance(error, RuntimeError) and "start new thread" in str(error):
        return "cannot start a thread; raise the limit on processes (ulimit -u) or memory, or try fewer --workers"
    if isinstance(error, ImportError) and "failed to map segment" in str(error):
        return "ran out of memory while loading a library; raise the limit on memory"
    return None
