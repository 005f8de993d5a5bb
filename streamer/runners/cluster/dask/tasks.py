"""What runs on a Dask worker."""

import asyncio
import pickle
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import anyio
import distributed
from distributed.shuffle import _core as p2p
from distributed.shuffle._exceptions import ShuffleClosedError
from xxhash import xxh3_64, xxh3_64_intdigest

from streamer.errors import StreamerError, first_failure
from streamer.runners.cluster.dask.shuffle import BLOB_HEADER, Address, Receipt, Shard, Shuffled, Spec
from streamer.version import VERSION

_INLINE_BYTES = 32 << 10  # A last blob for the client travels in the receipt, if it is this small.
PROGRESS_TOPIC = "streamer"


class TaskLink:
    """A running task's way to the stages before and after it, and to the client."""

    def __init__(self, spec: Spec, index: int, inbox: Iterator[bytes]) -> None:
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
        self._worker.log_event(PROGRESS_TOPIC, (self._spec.id, self.index, done))

    def _framed(self, place: int, blob: bytes) -> bytes:
        return BLOB_HEADER.pack(self._attempt, self.index, place, len(blob)) + blob

    def _post(self, shards: list[Shard]) -> None:
        if shards:
            self._run.add_partition(shards, self.index)

    def _receipt(self) -> Receipt:
        counts = self._sent, self._received, self._returned
        return Receipt(self._run.run_id, self._attempt, self.checksum.intdigest(), *counts, last=self._last)


def _returned_at(slots: int, task: int, place: int) -> Address:
    return (task + place) % slots, task, place


class SealedCall:
    """A call as bytes: Dask neither looks into it nor, since it may hold a token, logs it."""

    def __init__(self, *call: object) -> None:
        self._version, self._call = VERSION, pickle.dumps(call)

    def __call__(self, *first: object) -> Any:
        if self._version != VERSION:  # It joined after the start.
            raise other_version(f"the worker {distributed.get_worker().address}", VERSION, self._version)
        function, *args = pickle.loads(self._call)
        try:
            with first_failure():
                return anyio.run(partial(function, *first, *args))
        except StreamerError as error:
            bare = type(error)(*error.args)
        raise bare  # Dask would log and pickle its causes, which may hold a token or a socket.


def other_version(who: str, theirs: object, ours: str) -> StreamerError:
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


def run_task(spec: Spec, index: int, call: SealedCall, before: Shuffled | None, checksum: int) -> Receipt:
    with _rescheduling(), ExitStack() as cleanup:
        if file := before and before.open((index,), checksum):
            cleanup.enter_context(file)
        link = TaskLink(spec, index, before.blobs(file) if before else iter(()))
        call(link)
        return link._receipt()


def end_stage(slots: int, id: p2p.ShuffleId, *receipts: Receipt) -> Shuffled:
    run_id = p2p.p2p_barrier(id, *(receipt.run_id for receipt in receipts))
    checksum = xxh3_64_intdigest(str([(r.checksum, r.sent) for r in receipts]).encode())
    return Shuffled(id, run_id, slots, checksum, receipts)


def fetch_blob(stage: Shuffled, checksum: int, task: int, place: int) -> bytes:
    with _rescheduling():
        file = stage.open(_returned_at(stage.slots, task, place), checksum)
    assert file is not None
    with file:
        [blob] = stage.blobs(file)
    return blob


async def run_check(call: SealedCall) -> Any:
    try:
        return await asyncio.to_thread(call)
    except StreamerError as error:
        return error
