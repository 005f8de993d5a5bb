"""The second pass: grouping on disk, for the ids that the buffer could not settle."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping, Set
from contextlib import aclosing
from functools import partial

import anyio
from anyio import to_thread

from streamer.engine.arena import lent
from streamer.engine.context import Context
from streamer.engine.extraction import Scanned, scan
from streamer.engine.hash_partition import (
    FAN_OUT,
    Block,
    BucketedLines,
    Buckets,
    bucket_lines,
    reject_too_many,
)
from streamer.engine.lines import Chunk
from streamer.engine.partitions import MAX_PART_BYTES, Partition, partition
from streamer.engine.pool import PoolCall
from streamer.engine.protocols import GroupFormat
from streamer.engine.records import MAX_GROUP_BYTES, MAX_GROUP_RECORDS, Bytes, Grouped, Lines
from streamer.engine.scratch import Scratch

_MOST_SENT_BYTES = (
    24 << 20
)  # A larger group is built here, since sending it to a worker and back makes four copies.


async def regroup(
    context: Context,
    format: GroupFormat,
    chunks: AsyncIterable[Chunk],
    wanted: Mapping[int, Set[int]] | None,
    staged: Scratch,
) -> None:
    """Appends to `staged` the groups of all ids, or of the keys that are `wanted` from each chunk."""

    async def bucketed() -> AsyncIterator[Buckets]:
        size = 0
        async for block in bucket_chunks(context, format, chunks, wanted):
            size += block.size
            yield block
        context.progress.begin("joining", size)

    async def render() -> None:
        async with send, aclosing(render_buckets(context, format, bucketed())) as rendered:
            async for groups in rendered:
                await send.send(groups)

    send, receive = anyio.create_memory_object_stream[Bytes]()  # One part is written while the next is read.
    with send, receive:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(render)
            async for groups in receive:
                await staged.append([groups])


async def bucket_chunks(
    context: Context,
    format: GroupFormat,
    chunks: AsyncIterable[Chunk],
    wanted: Mapping[int, Set[int]] | None = None,
    level: int = 0,
    fan_out: int = FAN_OUT,
) -> AsyncIterator[Buckets]:
    """Counts each chunk's lines, and sorts its records into buckets."""

    def bucketing(chunk: Chunk) -> PoolCall[Scanned[BucketedLines]]:
        bucket = partial(bucket_lines, format, level, wanted[chunk.number] if wanted else None, fan_out)
        return PoolCall(scan, chunk.extract, chunk.lines, bucket, size=len(chunk.data))

    async for chunk, (result, lines, rejects) in context.pool.map((c, bucketing(c)) async for c in chunks):
        await context.accounting.admit(chunk, lines, sum(map(len, result.buckets.numbers)) // 8, rejects)
        yield result.buckets


async def render_buckets(
    context: Context,
    format: GroupFormat,
    bucketed: AsyncIterable[Buckets],
    level: int = 0,
) -> AsyncGenerator[Bytes]:
    """Groups what was bucketed at `level`, which is all that its keys have, a bounded part at a time."""
    settings, pool, accounting, progress = context

    async def bucket_again(blocks: AsyncIterable[Block], level: int) -> AsyncIterator[Buckets]:
        calls = (
            (None, PoolCall(bucket_lines, format, level, None, FAN_OUT, b.lines, size=b.size))
            async for b in blocks
        )
        async for _, result in pool.map(calls):
            yield result.buckets

    async def renderings(parts: AsyncIterable[Partition]) -> AsyncIterator[tuple[int, PoolCall[Grouped]]]:
        async for part in parts:
            if part.size > MAX_PART_BYTES and (
                part.records > MAX_GROUP_RECORDS or part.size > MAX_GROUP_BYTES
            ):
                async for block in part.blocks():
                    yield block.size, PoolCall(reject_too_many, block.lines, size=block.size)
            elif part.size > _MOST_SENT_BYTES:
                call = PoolCall(format.group, size=0)
                call.settle(await to_thread.run_sync(format.group, (await part.whole()).lines, True))
                yield part.size, call
            else:
                yield part.size, PoolCall(_group, format, (await part.whole()).lines, size=part.size)

    async with aclosing(partition(bucketed, bucket_again, settings.temp_dir, level)) as parts:
        async for size, grouped in pool.map(renderings(parts)):
            accounting.count_groups(grouped.entries)
            await accounting.reject(grouped.rejects)
            yield memoryview(grouped.output)
            progress.done += size


def _group(format: GroupFormat, lines: Lines) -> Grouped:
    grouped = format.group(lines, True)
    return grouped._replace(output=lent(grouped.output))
