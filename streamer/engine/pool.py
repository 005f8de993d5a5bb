"""The process pool.

Neither stock pool fits: `ProcessPoolExecutor` leaves workers behind a killed parent, and both it
and `anyio.to_process` move data through pipes, which copies it several times.
"""

import logging
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from streamer.engine import worker
from streamer.engine.shared_buffer import SharedBuffer
from streamer.errors import StreamerError, explained

T = TypeVar("T")
Tag = TypeVar("Tag")

log = logging.getLogger(__name__)

_MOST_DEATHS = 3  # on one call
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from streamer.engine.worker import main; main()"


class PoolCall(Generic[T]):
    """A function with its arguments and, once it has run, its result."""

    def __init__(self, function: Callable[..., T], *args: object, size: int) -> None:
        self.size = size  # about how many bytes it works on
        self.work: tuple[Callable[..., Any], tuple[object, ...]] = function, args
        self._done = anyio.Event()

    def settle(self, result: T, error: Exception | None = None) -> None:
        self._result, self._error = result, error
        self.work = bytes, ()  # Its arguments may be large.
        self._done.set()

    async def result(self) -> T:
        await self._done.wait()
        if self._error:
            raise self._error
        return self._result


class _DeathError(StreamerError):
    pass


class _Worker:
    def __init__(self, cleanup: ExitStack) -> None:
        with explained("start a worker", "try fewer with --workers"):
            self._shared_buffer = cleanup.enter_context(closing(SharedBuffer.create()))
            self._bell, far_end = socket.socketpair()
            cleanup.enter_context(self._bell)
            with far_end:
                fds = far_end.fileno(), self._shared_buffer.fd
                self._process = subprocess.Popen(
                    [sys.executable, "-uc", _BOOT, *map(str, fds), *sys.path],
                    stdin=subprocess.PIPE,
                    pass_fds=fds,
                    process_group=0,  # Ctrl-C is for the parent alone.
                )
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.kill)

    async def run(self, call: PoolCall[Any]) -> None:
        with explained("hand work to a worker"):
            self._shared_buffer.post(call.work)
        try:
            self._bell.send(b".")
            await anyio.wait_readable(self._bell)
            answered = bool(self._bell.recv(1))
        except ConnectionError:
            answered = False
        if not answered:
            raise _DeathError(self._obituary())
        call.settle(*self._shared_buffer.collect())

    def _obituary(self) -> str:
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"worker {self._process.pid} died ({cause}); if memory ran out, try fewer --workers"


class Pool:
    """Runs calls in up to `size` processes, which start when they are first needed.

    Calls run in this process if `size` is 0, and while all of them so far have worked on less
    than `inline_bytes`: a small job is done before a worker could start.
    """

    def __init__(self, tasks: TaskGroup, size: int, inline_bytes: int, replaces_workers: bool) -> None:
        self._replaces_workers = replaces_workers
        self.size = size
        self.started = 0
        self.window = 2 * size + 1  # calls in flight that keep every worker busy
        self._tasks = tasks
        self._inline_bytes = inline_bytes
        self._send, self._receive = anyio.create_memory_object_stream[PoolCall[Any]](self.window)

    async def submit(self, call: PoolCall[T]) -> PoolCall[T]:
        self._inline_bytes -= call.size
        if not self.size or self._inline_bytes > 0:
            await anyio.lowlevel.checkpoint()
            call.settle(worker.call(*call.work))
            return call
        if self.started < self.size and not self._send.statistics().tasks_waiting_receive:
            self.started += 1
            self._tasks.start_soon(self._serve)
        await self._send.send(call)
        return call

    async def map(self, calls: AsyncIterable[tuple[Tag, PoolCall[T]]]) -> AsyncIterator[tuple[Tag, T]]:
        """Each tag with its call's result, in order, with at most `window` calls in flight."""
        running: deque[tuple[Tag, PoolCall[T]]] = deque()
        async for tag, call in calls:
            running.append((tag, await self.submit(call)))
            if len(running) >= self.window:
                tag, call = running.popleft()
                yield tag, await call.result()
        for tag, call in running:
            yield tag, await call.result()

    async def _serve(self) -> None:
        call, deaths = None, 0
        while True:
            try:
                with ExitStack() as cleanup:
                    process = _Worker(cleanup)
                    while True:
                        call = call or await self._receive.receive()
                        await process.run(call)
                        call, deaths = None, 0
            except _DeathError as error:
                if not self._replaces_workers:
                    raise
                log.warning("%s; starting another", error)
                if call and (deaths := deaths + 1) == _MOST_DEATHS:
                    call.settle(None, error)
                    call, deaths = None, 0


@asynccontextmanager
async def open_pool(size: int, inline_bytes: int, replaces_workers: bool = False) -> AsyncIterator[Pool]:
    """A pool whose workers are all gone when the block ends.

    A worker's death ends the block, unless the pool `replaces_workers` and runs the call again.
    """
    async with anyio.create_task_group() as tasks:
        pool = Pool(tasks, size, inline_bytes, replaces_workers)
        with pool._send, pool._receive:
            try:
                yield pool
            finally:
                tasks.cancel_scope.cancel()
