"""All that streamer knows of Dask: stages of tasks, each followed by a shuffle of blobs.

The shuffle is Dask's peer-to-peer one, which streams to the workers' disks, so a task holds neither
all that it sends nor all that it receives. Dask publishes it only for frames and arrays; `_Spec` and
`_Run` fit it to bytes through the base classes that those two use.

When a worker is lost, Dask runs the stages again. Whoever reads a stage's blobs gets those of one
attempt at each task, and is stopped if the stage no longer gives what it first gave.
"""

import asyncio
import logging
import math
import os
import pickle
import pkgutil
import secrets
import signal
import ssl
import struct
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import anyio
import dask
import distributed
from dask.task_spec import DataNode, Task, TaskRef
from distributed.shuffle import _core as p2p
from distributed.shuffle._exceptions import DataUnavailable, P2POutOfDiskError, ShuffleClosedError
from xxhash import xxh3_64, xxh3_64_intdigest

from streamer.engine.stats import Progress
from streamer.errors import StreamerError, UsageError, first_failure
from streamer.job import Job
from streamer.version import VERSION

log = logging.getLogger(__name__)
T = TypeVar("T")

_HEADER = struct.Struct("<QIIQ")  # of a blob: its task's attempt, the task, its place there, its size
_SLOTS = 256  # the least that a shuffle has, so that what goes to the client lies on many workers
_INLINE_BYTES = 32 << 10  # A last blob for the client travels in the receipt, if it is this small.
_FETCHES_AHEAD = 4
_TOPIC = "streamer"
_starting = anyio.Lock()  # a local cluster, which changes settings of the whole process meanwhile

_Address = tuple[int, ...]  # a slot, and for the client's blobs also the task and place
_Shard = tuple[_Address, bytes]


class _Run(p2p.ShuffleRun[int, Any]):
    worker_for: dict[int, str]

    def _get_assigned_worker(self, i: Any) -> str:
        return self.worker_for[i[0]]

    def _shard_partition(self, data: Sequence[_Shard], partition_id: int) -> dict[str, tuple[int, Any]]:
        shards: dict[str, list[_Shard]] = {}
        for address, blob in data:
            shards.setdefault(self._get_assigned_worker(address), []).append((address, blob))
        return {worker: (partition_id, own) for worker, own in shards.items()}

    async def _receive(self, data: list[tuple[int, Any]]) -> None:
        for _, shards in data:
            await self._write_to_disk({tuple(address): bytes(blob) for address, blob in shards})

    def _get_output_partition(self, partition_id: Any, key: Any, **kwargs: Any) -> BinaryIO | None:
        try:
            file: BinaryIO = self._read_from_disk(partition_id)[0]
        except DataUnavailable:
            return None
        return file

    def read(self, path: Path) -> tuple[Any, int]:
        return [path.open("rb", buffering=0)], path.stat().st_size

    def deserialize(self, buffer: Any) -> Any:
        return buffer


@dataclass(frozen=True)
class _Spec(p2p.ShuffleSpec[int]):
    slots: int

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.slots)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: Any, worker_for: dict[int, str], plugin: Any
    ) -> _Run:
        worker = plugin.worker
        run = _Run(
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=os.path.join(worker.local_directory, f"shuffle-{self.id}-{run_id}"),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            memory_limiter_comms=plugin.memory_limiter_comms,
            disk=True,
            loop=worker.loop,
        )
        run.worker_for = worker_for
        return run


class _Receipt(NamedTuple):
    """What one attempt at a task did."""

    run_id: int
    attempt: int
    checksum: int
    sent: int
    received: int
    returned: int
    last: bytes  # one more for the client, unless it is empty


class _Shuffled(NamedTuple):
    """A stage that has run."""

    id: p2p.ShuffleId
    run_id: int
    slots: int
    checksum: int
    receipts: Sequence[_Receipt]

    def open(self, address: _Address, checksum: int) -> BinaryIO | None:
        """Moves the calling task to the worker that has this address."""
        if checksum != self.checksum:
            raise StreamerError("an input changed while a lost worker's tasks ran again; run the job again")
        file: BinaryIO | None = p2p.get_worker_plugin().get_output_partition(self.id, self.run_id, address)
        return file

    def blobs(self, file: BinaryIO | None) -> Iterator[bytes]:
        """In the order of the tasks and, within each, of sending."""
        if file:
            fd, offset, found = file.fileno(), 0, {}
            while header := os.pread(fd, _HEADER.size, offset):
                attempt, task, place, size = _HEADER.unpack(header)
                if attempt == self.receipts[task].attempt:
                    found[task, place] = size, offset + _HEADER.size
                offset += _HEADER.size + size
            for _, extent in sorted(found.items()):
                yield os.pread(fd, *extent)


class Post:
    """A running task's way to the stages before and after it, and to the client."""

    def __init__(self, spec: _Spec, index: int, inbox: Iterator[bytes]) -> None:
        self.index = index
        self.checksum = xxh3_64()  # The task adds what must be the same if it runs again.
        self._worker = distributed.get_worker()
        self.temp_dir: str = self._worker.local_directory
        self._spec = spec
        self._inbox = inbox
        self._run = p2p.get_worker_plugin().get_or_create_shuffle(spec.id)
        self._attempt = secrets.randbits(63)
        self._sent = self._received = self._returned = 0
        self._last = b""

    def received(self) -> Iterator[bytes]:
        """What the stage before sent to this task, in the order of its tasks."""
        for blob in self._inbox:
            self._received += 1
            yield blob

    def send(self, blobs: Mapping[int, bytes]) -> None:
        """To tasks of the next stage, by their index."""
        self._post([((task,), self._framed(self._sent, blob)) for task, blob in blobs.items()])
        self._sent += len(blobs)

    def hand_back(self, blob: bytes, is_last: bool = False) -> None:
        if is_last and len(blob) <= _INLINE_BYTES:
            self._last = blob
        else:
            address = _returned_at(self._spec.slots, self.index, self._returned)
            self._post([(address, self._framed(self._returned, blob))])
            self._returned += 1

    def report(self, done: int) -> None:
        """Tells the client how far it is. Raises if the task is no longer wanted."""
        self._run.raise_if_closed()
        self._worker.log_event(_TOPIC, (self._spec.id, self.index, done))

    def _framed(self, place: int, blob: bytes) -> bytes:
        return _HEADER.pack(self._attempt, self.index, place, len(blob)) + blob

    def _post(self, shards: list[_Shard]) -> None:
        if shards:
            self._run.add_partition(shards, self.index)

    def _receipt(self) -> _Receipt:
        counts = self._sent, self._received, self._returned
        return _Receipt(self._run.run_id, self._attempt, self.checksum.intdigest(), *counts, last=self._last)


def _returned_at(slots: int, task: int, place: int) -> _Address:
    return (task + place) % slots, task, place


class _Sealed:
    """A call as bytes: Dask neither looks into it nor, since it may hold a token, logs it."""

    def __init__(self, *call: object) -> None:
        self._version, self._call = VERSION, pickle.dumps(call)

    def __call__(self, *first: object) -> Any:
        if self._version != VERSION:  # It joined after the start.
            raise _other_version(f"the worker {distributed.get_worker().address}", VERSION, self._version)
        function, *args = pickle.loads(self._call)
        try:
            with first_failure():
                return anyio.run(partial(function, *first, *args))
        except StreamerError as error:
            bare = type(error)(*error.args)
        raise bare  # Dask would log and pickle its causes, which may hold a token or a socket.


def _other_version(who: str, theirs: object, ours: str) -> StreamerError:
    found = f"streamer {theirs}" if isinstance(theirs, str) else "no streamer"
    return StreamerError(
        f"{who} has {found}; install streamer {ours} there with its cluster extra, and restart it"
    )


@contextmanager
def _rescheduling() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise distributed.Reschedule from None


def _run_task(spec: _Spec, index: int, call: _Sealed, before: _Shuffled | None, checksum: int) -> _Receipt:
    with _rescheduling(), ExitStack() as cleanup:
        if file := before and before.open((index,), checksum):
            cleanup.enter_context(file)
        post = Post(spec, index, before.blobs(file) if before else iter(()))
        call(post)
        return post._receipt()


def _end_stage(slots: int, id: p2p.ShuffleId, *receipts: _Receipt) -> _Shuffled:
    run_id = p2p.p2p_barrier(id, *(receipt.run_id for receipt in receipts))
    checksum = xxh3_64_intdigest(str([(r.checksum, r.sent) for r in receipts]).encode())
    return _Shuffled(id, run_id, slots, checksum, receipts)


def _fetch(stage: _Shuffled, checksum: int, task: int, place: int) -> bytes:
    with _rescheduling():
        file = stage.open(_returned_at(stage.slots, task, place), checksum)
    assert file is not None
    with file:
        [blob] = stage.blobs(file)
    return blob


async def _check(call: _Sealed) -> Any:
    try:
        return await asyncio.to_thread(call)
    except StreamerError as error:
        return error


async def _or_error(result: Awaitable[object]) -> object:
    try:
        return await result
    except (ImportError, AttributeError) as error:
        return error


class Stage(NamedTuple):
    """The workers keep its blobs while it is held."""

    future: "distributed.Future[Any]"
    shuffled: _Shuffled


class Cluster:
    def __init__(self, client: distributed.Client, name: str, progress: Progress) -> None:
        self.workers = 0  # at the start
        self._client = client
        self._name = name
        self._progress = progress
        self._running = ""
        self._done: dict[int, int] = {}

    async def on_every_worker(self, function: Callable[..., Awaitable[T]], *args: object) -> list[T]:
        results = await self._wait(self._client.run(_check, _Sealed(function, *args), on_error="return"))
        still_there = {
            worker: result for worker, result in results.items() if not isinstance(result, OSError)
        }
        for worker, result in still_there.items():
            if isinstance(result, StreamerError):
                raise StreamerError(f"on the worker {worker}, {result}")
            if isinstance(result, Exception):
                raise result
        return list(still_there.values())

    async def run(
        self,
        function: Callable[..., Awaitable[None]],
        tasks: Sequence[Sequence[object]],
        receivers: int = 0,
        after: Stage | None = None,
    ) -> Stage:
        """Runs `function(post, *args)` for the args of each task, at least once and perhaps twice at a time.

        `receivers` is the number of tasks in the next stage.
        """
        spec = _Spec(p2p.ShuffleId(secrets.token_hex(16)), True, max(receivers, _SLOTS))
        self._running, self._done = spec.id, {}
        before = (after.future, after.shuffled.checksum) if after else (None, 0)
        graph: dict[Any, Task] = {}
        for index, args in enumerate(tasks):
            key = f"{function.__name__.strip('_')}-{spec.id}", index
            graph[key] = Task(key, _run_task, spec, index, DataNode(None, _Sealed(function, *args)), *before)
        end = p2p.barrier_key(spec.id)
        graph[end] = p2p.P2PBarrierTask(end, _end_stage, spec.slots, spec.id, *map(TaskRef, graph), spec=spec)
        future = self._client.get(graph, end, sync=False)
        shuffled: _Shuffled = await self._wait(future)
        sent = sum(receipt.sent for receipt in after.shuffled.receipts) if after else 0
        if sent != (received := sum(receipt.received for receipt in shuffled.receipts)):
            raise StreamerError(f"the shuffle delivered {received:,} of {sent:,} blobs; run the job again")
        return Stage(future, shuffled)

    async def handed_back(self, stage: Stage) -> AsyncIterator[bytes]:
        """Each blob once, in the order of the tasks."""
        ahead: deque[bytes | distributed.Future[bytes]] = deque()

        async def oldest() -> bytes:
            return blob if isinstance(blob := ahead.popleft(), bytes) else await self._wait(blob)

        for task, receipt in enumerate(stage.shuffled.receipts):
            for place in range(receipt.returned):
                args = stage.future, stage.shuffled.checksum, task, place
                ahead.append(self._client.submit(_fetch, *args, pure=False))
                while len(ahead) > _FETCHES_AHEAD:
                    yield await oldest()
            if receipt.last:
                ahead.append(receipt.last)
        while ahead:
            yield await oldest()

    def _note_progress(self, event: tuple[float, Sequence[Any]]) -> None:
        stage, task, done = event[1]
        if stage == self._running:
            self._progress.done += done - self._done.get(task, 0)
            self._done[task] = done

    async def _wait(self, result: Awaitable[T]) -> T:
        try:
            return await result
        except distributed.KilledWorker:
            raise StreamerError(
                "one task was running on each of several workers when they died; "
                "see their logs, and give them more memory or fewer threads"
            ) from None
        except P2POutOfDiskError:
            raise StreamerError("a worker's disk is full; give it a larger --local-directory") from None
        except (distributed.client.FutureCancelledError, distributed.comm.core.CommClosedError):
            raise StreamerError(
                f"lost the cluster at {self._name}; see its scheduler's log, and run the job again"
            ) from None
        except ImportError as error:
            raise _other_version("a worker that joined late", error, VERSION) from None
        except (OSError, RuntimeError) as error:  # the shuffle's way to fail
            raise StreamerError(
                f"the cluster at {self._name} failed: {error.__cause__ or error}; "
                "see its logs, and check that its workers can reach each other"
            ) from None

    async def _admit(self, timeout: float) -> None:
        """Waits for a worker, and refuses a cluster with any other streamer."""
        deadline = time.monotonic() + timeout
        while not await self._wait(self._client.nthreads()):
            if time.monotonic() > deadline:
                raise StreamerError(
                    f"the cluster at {self._name} has no workers; start some with dask worker"
                )
            await anyio.sleep(0.1)
        version = pkgutil.resolve_name, "streamer.version:VERSION"  # They may not have this module.
        workers = await self._wait(self._client.run(*version, on_error="return"))
        found = {f"the worker {address}": theirs for address, theirs in workers.items()}
        found["the scheduler"] = await self._wait(_or_error(self._client.run_on_scheduler(*version)))
        for who, theirs in found.items():
            if theirs != VERSION and not isinstance(theirs, OSError):
                raise _other_version(who, theirs, VERSION)
        self.workers = len(workers)
        self._client.subscribe_topic(_TOPIC, self._note_progress)

    async def _watch(self, patience: float) -> None:
        """Dask waits minutes for a silent worker, and for ever for any at all, so the user is told."""
        heard: dict[str, tuple[float, float]] = {}  # each worker's last heartbeat, and when that was news
        scheduler: Any = self._client.scheduler
        with suppress(StreamerError):
            while True:
                workers = (await self._wait(scheduler.identity()))["workers"]
                if heard.keys() - workers.keys():
                    log.warning(
                        "lost a worker; %s", "its work runs again" if workers else "waiting for another"
                    )
                before, heard, now = heard, {}, time.monotonic()
                for address, worker in workers.items():
                    beat, since = before.get(address, (0, 0))
                    if worker["last_seen"] != beat:
                        since = now
                    elif now - since > patience:
                        log.warning(
                            "the worker %s is silent; the job waits until it answers or is gone", address
                        )
                        since = math.inf
                    heard[address] = worker["last_seen"], since
                await anyio.sleep(1)


async def _start_local(job: Job, cleanup: AsyncExitStack) -> distributed.LocalCluster:
    """A scheduler runs any code that it is sent, so this one has keys of its own and serves no pages."""
    no_pages: dict[str, object] = {f"distributed.{kind}.http.routes": [] for kind in ("scheduler", "worker")}
    async with _starting:
        # Dask cannot close a cluster that is half started.
        with dask.config.set(no_pages), _deaf_children(), anyio.CancelScope(shield=True):
            local = distributed.LocalCluster(
                n_workers=max(1, job.worker_count()),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                security=True,
                silence_logs=logging.CRITICAL,
                local_directory=job.temp_dir,
                asynchronous=True,
            )
            cleanup.push_async_callback(_close, local)
            try:
                await local
            except RuntimeError:
                raise StreamerError(
                    "the local cluster's workers did not start. They import the script that starts them, "
                    'so its work must be under if __name__ == "__main__"'
                ) from None
    return local


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Processes started within do not hear Ctrl-C, which is for the client alone."""
    resource_tracker.ensure_running()  # Starting it would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """What matters in its log is said in ours, with no traceback."""

    def is_shown(record: logging.LogRecord) -> bool:
        return log.isEnabledFor(logging.DEBUG)

    with ExitStack() as filters:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(is_shown)
            filters.callback(handler.removeFilter, is_shown)
        yield


async def _close(part: Any) -> None:
    with anyio.move_on_after(30, shield=True), suppress(OSError):
        await part.close()


async def _connect(job: Job, name: str, cleanup: AsyncExitStack) -> distributed.Client:
    address = await _start_local(job, cleanup) if job.cluster == "local" else job.cluster
    keys = "check the files under distributed.comm.tls in Dask's configuration"
    try:
        client = distributed.Client(address, asynchronous=True, set_as_default=False, timeout=job.timeout)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot use --cluster {name}: {error}; {keys}") from None
    cleanup.push_async_callback(_close, client)
    try:
        with anyio.fail_after(job.timeout + 1):  # Dask's own limit leaves out the handshake.
            await client
    except Exception as error:  # Another kind of server makes it fail in many ways.
        if "ssl_context" in str(error):
            raise UsageError(f"--cluster {name} needs keys; {keys}") from None
        cause = error.__cause__ if isinstance(error.__cause__, ConnectionError | ssl.SSLError) else error
        why = cause if isinstance(cause, OSError) and str(cause) else "it does not answer as one"
        remedy = "give the address that dask scheduler prints" + f", and {keys}" * name.startswith("tls:")
        raise StreamerError(f"cannot reach a Dask scheduler at {name}: {why}; {remedy}") from None
    for topic in ("print", "warn"):  # Other users' tasks would write on our stdout and stderr.
        client.unsubscribe_topic(topic)
    return client


@asynccontextmanager
async def open_cluster(job: Job, progress: Progress) -> AsyncIterator[Cluster]:
    """Leaving it cancels the tasks, and frees their blobs."""
    assert job.cluster is not None
    async with AsyncExitStack() as cleanup:
        cleanup.enter_context(_quiet_dask())
        cluster = Cluster(await _connect(job, job.cluster, cleanup), job.cluster, progress)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cluster._watch, job.timeout)
            await cluster._admit(job.timeout)
            yield cluster
            tasks.cancel_scope.cancel()
