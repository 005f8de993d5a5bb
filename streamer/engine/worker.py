"""The worker process: runs one call at a time until the parent goes away.

A call and then its result lie pickled in the *mailbox*, a file in memory that both sides have
open. One byte on the *bell*, a socket, hands the mailbox over. For a megabyte that is several
times as fast as a pipe.
"""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

from streamer.engine.memory import keep_freed_memory
from streamer.errors import explained


def post(mailbox: BinaryIO, value: object) -> None:
    mailbox.seek(0)
    pickle.dump(value, mailbox, pickle.HIGHEST_PROTOCOL)
    mailbox.flush()


def collect(mailbox: BinaryIO) -> Any:
    mailbox.seek(0)
    return pickle.load(mailbox)


def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Runs with the cycle collector off, which would otherwise take a third of a parser's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        return function(*args)
    finally:
        if was_on:
            gc.enable()


def _exit_with_parent() -> None:
    os.read(0, 1)  # The parent holds the other end, and never writes to it.
    os._exit(0)


def _answer(mailbox: BinaryIO) -> None:
    try:
        result = call(*collect(mailbox))
        with explained("return a worker's result"):
            post(mailbox, (result, None))
    except Exception as error:
        import traceback

        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        post(mailbox, (None, error))


def main() -> None:
    keep_freed_memory()
    bell, mailbox_fd = map(int, sys.argv[1:3])
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with open(mailbox_fd, "r+b", buffering=0) as mailbox:
        try:
            while os.read(bell, 1):
                _answer(mailbox)
                os.write(bell, b".")
        except ConnectionError:
            pass
    os._exit(0)
