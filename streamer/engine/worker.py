"""The worker process: runs one call at a time until the parent goes away.

A call and then its result lie in a shared buffer. One byte on a socket, the *bell*, hands that over.
"""

import gc
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamer.engine.memory import keep_freed_memory
from streamer.engine.shared_buffer import SharedBuffer
from streamer.errors import explained


def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Runs with the cycle collector off, since parsers make many objects and no cycles."""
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


def _answer(shared_buffer: SharedBuffer) -> None:
    try:
        result = call(*shared_buffer.collect())
        with explained("return a worker's result"):
            shared_buffer.post((result, None))
    except Exception as error:
        import traceback

        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        shared_buffer.post((None, error))


def main(*fds: int | str) -> None:
    bell, buffer_fd = map(int, fds)
    keep_freed_memory()
    with suppress(RuntimeError):  # With no thread to spare, it ends when it next waits for the bell.
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    shared_buffer = SharedBuffer(buffer_fd)
    with suppress(ConnectionError):
        while os.read(bell, 1):
            _answer(shared_buffer)
            os.write(bell, b".")
    os._exit(0)
