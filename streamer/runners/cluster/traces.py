"""A traces job on a cluster:

    splits ─▶ deal by id ─▶ shuffle ─▶ group each partition ─▶ a part, or back to the client's sink

Both stages are the two halves of a local run's second pass.
"""

import pickle
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import NamedTuple

from streamer.engine.context import Context
from streamer.engine.hash_partition import FAN_OUT, TOP, Buckets
from streamer.engine.lines import Chunk, Cutter
from streamer.engine.reader import numbered, reading
from streamer.engine.second_pass import bucket_chunks, render_buckets
from streamer.job import TracesJob
from streamer.outputs.paths import database_kind, is_endpoint
from streamer.outputs.publishers.parts import StagedPart, StagedPartFile
from streamer.outputs.publishers.single import Discard
from streamer.outputs.sql.database import open_database
from streamer.outputs.trace_tables import TreeRows
from streamer.runners.cluster.client import ClusterJob
from streamer.runners.cluster.dask.stages import Post
from streamer.runners.cluster.splits import Bundle
from streamer.runners.cluster.task import SEND_BYTES, open_task
from streamer.runners.oneshot.traces import trace_format, trace_stats
from streamer.runners.plan import Plan
from streamer.runners.publishing import Outcome, Outputs, Publishable
from streamer.runners.traces import TraceTables, open_trace_tables, post_trees, store_trees

_SEVERAL_KEYS = {0, 1}  # It is not known, and dealing again finds out.


class _Trees(NamedTuple):
    """Lines of `Sourced`, for a sink that may refuse some."""

    data: bytes
    rows: TreeRows | None


async def spread_traces(context: Context, planned: Plan, outputs: Outputs) -> Outcome:
    job, _, accounting, progress = context
    assert isinstance(job, TracesJob)
    spread = await ClusterJob.open(context, planned, outputs)
    bundles, partitions = spread.division
    output: Publishable = spread.parts or Discard()
    tables = endpoint = None
    if database_kind(job.output):
        output = database = await outputs.cleanup.enter_async_context(open_database(job))
        tables = await open_trace_tables(database, job)
    elif is_endpoint(job.output):
        from streamer.outputs.otlp.endpoint import open_endpoint

        endpoint = await outputs.cleanup.enter_async_context(open_endpoint(job))

    progress.begin("reading", spread.division.size)
    tasks = [(spread.job, len(bundles), bundle, partitions) for bundle in bundles]
    dealt = await spread.cluster.run(_deal, tasks, partitions)
    progress.begin("joining", sum([size async for size in spread.notes(dealt) if isinstance(size, int)]))
    built = await spread.cluster.run(_build, [(spread.job, spread.staging, tables)] * partitions, after=dealt)
    progress.begin("writing", None)
    async for note in spread.notes(built):
        match note:
            case StagedPart() if spread.parts:
                spread.parts.add(planned.tables[0], note)
            case _Trees(data, rows) if tables and rows:
                await store_trees(context, data, rows, database, tables)
                progress.done += len(data)
            case _Trees(data) if endpoint and not job.dry_run:
                await post_trees(accounting, data, endpoint)
                progress.done += len(data)
    return output, lambda: trace_stats(accounting) | spread.stats()


async def _deal(post: Post, job: TracesJob, tasks: int, bundle: Bundle, partitions: int) -> None:
    fan_out = max(FAN_OUT, partitions)
    pending: list[Buckets] = []
    size = sent = 0

    def send() -> None:
        """A partition gets its buckets apart, so that a small one need not be dealt again."""
        blobs = {}
        for partition in range(partitions):
            buckets = range(partition, fan_out, partitions)
            numbers = [b"".join([dealt.numbers[bucket] for dealt in pending]) for bucket in buckets]
            if any(numbers):
                texts = [b"".join([dealt.texts[bucket] for dealt in pending]) for bucket in buckets]
                blobs[partition] = pickle.dumps((texts, numbers))
        pending.clear()
        post.send(blobs)

    async with open_task(post, job, tasks, bundle) as (context, relay, sources):
        inner = {
            source for source, split in zip(sources, bundle, strict=True) if split.range and split.range[0]
        }
        async with reading(context, sources) as inputs:
            chunks: AsyncIterator[Chunk] = (
                chunk._replace(first_line=None) if chunk.source in inner else chunk
                async for chunk, _ in numbered(inputs, relay.chunk_numbers)
            )
            async for dealt in bucket_chunks(context, trace_format(job), chunks, None, TOP, fan_out):
                pending.append(dealt)
                size += dealt.size
                if size - sent >= SEND_BYTES or len(pending) * fan_out * 16 >= SEND_BYTES:
                    send()
                    sent = size
        send()
        relay.note(size)


async def _build(post: Post, job: TracesJob, staging: str | None, tables: TraceTables | None) -> None:
    async def received() -> AsyncIterator[Buckets]:
        for blob in post.received():
            texts, numbers = pickle.loads(blob)
            yield Buckets(texts, numbers, _SEVERAL_KEYS)

    async def write(data: bytes | bytearray) -> None:
        relay.keep_in_touch()
        await draft.write(data)

    async def hand_back(data: bytes | bytearray) -> None:
        cutter = Cutter(limit=sys.maxsize)
        for offset in range(0, len(data), job.chunk_size):
            for _, trees, _ in cutter.feed(bytes(data[offset : offset + job.chunk_size])):
                rows = tables and await (await context.pool.submit(tables.encoding(trees))).result()
                relay.note(_Trees(trees, rows), len(trees))

    draft = StagedPartFile(staging, post.index)
    async with open_task(post, job) as (context, relay, _), AsyncExitStack() as cleanup:
        cleanup.push_async_callback(draft.close)
        is_handed_back = tables or is_endpoint(job.output)
        await render_buckets(
            context, trace_format(job), received(), hand_back if is_handed_back else write, TOP
        )
        relay.note(await draft.finish())
