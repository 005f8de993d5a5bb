"""The client's side of a job: the checks at the start, and the tasks' notes."""

import pickle
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace

from streamer.engine.context import Context
from streamer.job import Job
from streamer.kernel import kernel_in_use
from streamer.names import is_url
from streamer.outputs.paths import is_folder
from streamer.outputs.publishers.parts import Parts, check_staging
from streamer.runners.cluster.dask.stages import Cluster, Stage, open_cluster
from streamer.runners.cluster.splits import Division, Location, check_visible, divide
from streamer.runners.cluster.task import Counted, Fetched, Numbered, Rejected
from streamer.runners.plan import Plan
from streamer.runners.publishing import Outputs
from streamer.sources.opening import Opener


class ClusterJob:
    """A job on a cluster whose workers can all take part."""

    def __init__(
        self, context: Context, planned: Plan, cluster: Cluster, division: Division, parts: Parts | None
    ) -> None:
        self.cluster = cluster
        self.division = division
        self.parts = parts  # if the workers write
        self.staging = parts and parts.staging
        self.job = _for_workers(context.job)
        self._accounting = context.accounting
        self._opener = planned.opener
        self._kernels: list[str] = []

    @classmethod
    async def open(cls, context: Context, planned: Plan, outputs: Outputs) -> "ClusterJob":
        job, parts = context.job, None
        division = await divide(job, [planned.opener.origins[source] for source in planned.sources])
        if is_folder(job.output) and not job.dry_run:
            parts = outputs.cleanup.enter_context(Parts(job, planned.paths))
        cluster = await outputs.cleanup.enter_async_context(open_cluster(job, context.progress))
        self = cls(context, planned, cluster, division, parts)
        for kernel, requests in await cluster.on_every_worker(
            _check, self.job, division.locations, self.staging
        ):
            self._kernels.append(kernel)
            self._opener.count_fetched(0, requests)
        return self

    async def notes(self, stage: Stage) -> AsyncIterator[object]:
        """Enters the tasks' counts and rejects in the tally, and gives their other notes."""
        accounting = self._accounting
        async for blob in self.cluster.handed_back(stage):
            for note in pickle.loads(blob):
                if isinstance(note, Fetched):
                    self._opener.count_fetched(*note)
                elif isinstance(note, Numbered):
                    accounting.number_lines(*note)
                elif isinstance(note, Rejected):
                    accounting.rejected += Counter(unrelated=note.more_unrelated)
                    await accounting.reject(note.rejects)
                elif isinstance(note, Counted):
                    accounting.read += note.read
                    accounting.written += note.written
                    accounting.groups += note.groups
                    accounting.depths += note.depths
                else:
                    yield note

    def stats(self) -> dict[str, Any]:
        return {
            "workers": self.cluster.workers,
            "kernel": "python" if "python" in self._kernels else "compiled",
        }


def _for_workers(job: Job) -> Job:
    """Workers are told only the kind of an output that is a URL, so its password and headers stay here."""
    output = job.output.partition("://")[0] + "://" if is_url(job.output) else job.output
    return replace(job, input=(), output=output, header=job.header if any(map(is_url, job.input)) else ())


async def _check(job: Job, locations: Sequence[Location], staging: str | None) -> tuple[str, int]:
    """Returns the worker's kernel, and the requests that it made."""
    async with AsyncExitStack() as cleanup:
        await check_visible(job, opener := Opener(job, cleanup), locations)
    if staging:
        check_staging(staging)
    return kernel_in_use(), opener.stats().get("requests", 0)
