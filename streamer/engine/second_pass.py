"""The second pass: grouping on disk, for the ids that the buffer could not settle."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Set
from contextlib import aclosing

from streamer.engine.context import Context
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
from streamer.engine.records import MAX_GROUP_RECORDS, Grouped
from streamer.engine.scratch import Scratch


async def regroup(
    context: Context,
    format: GroupFormat,
    chunks: AsyncIterable[Chunk],
    wanted: Mapping[int, Set[int]] | None,
    draft: Scratch,
) -> None:
    """Appends to `draft` the groups of all ids, or of the keys that are `wanted` from each chunk."""

    async def dealt() -> AsyncIterator[Buckets]:
        size = 0
        async for block in bucket_chunks(context, format, chunks, wanted):
            size += block.size
            yield block
        context.progress.begin("joining", size)

    await render_buckets(context, format, dealt(), lambda groups: draft.append([groups]))


async def bucket_chunks(
    context: Context,
    format: GroupFormat,
    chunks: AsyncIterable[Chunk],
    wanted: Mapping[int, Set[int]] | None = None,
    level: int = 0,
    fan_out: int = FAN_OUT,
) -> AsyncIterator[Buckets]:
    """Counts each chunk's lines, and deals the good ones."""

    def dealing(chunk: Chunk) -> PoolCall[BucketedLines]:
        keys = wanted and wanted[chunk.number]
        return PoolCall(bucket_lines, format, chunk.lines, level, keys, fan_out, size=len(chunk.data))

    async for chunk, (dealt, lines, rejects) in context.pool.map((c, dealing(c)) async for c in chunks):
        await context.accounting.admit(chunk, lines, sum(map(len, dealt.numbers)) // 8, rejects)
        yield dealt


async def render_buckets(
    context: Context,
    format: GroupFormat,
    dealt: AsyncIterable[Buckets],
    write: Callable[[bytes | bytearray], Awaitable[object]],
    level: int = 0,
) -> None:
    """Groups what was dealt at `level`, which is all that its keys have, a bounded part at a time."""
    job, pool, accounting, progress = context

    async def bucket_again(blocks: AsyncIterable[Block], level: int) -> AsyncIterator[Buckets]:
        calls = (
            (None, PoolCall(bucket_lines, format, b.lines, level, None, size=b.size)) async for b in blocks
        )
        async for _, result in pool.map(calls):
            yield result.dealt

    async def renderings(parts: AsyncIterable[Partition]) -> AsyncIterator[tuple[int, PoolCall[Grouped]]]:
        async for part in parts:
            if part.size > MAX_PART_BYTES and part.records > MAX_GROUP_RECORDS:
                async for block in part.blocks():
                    yield block.size, PoolCall(reject_too_many, block.lines, size=block.size)
            else:
                yield part.size, PoolCall(format.group, (await part.whole()).lines, True, size=part.size)

    async with aclosing(partition(dealt, bucket_again, job.temp_dir, level)) as parts:
        async for size, grouped in pool.map(renderings(parts)):
            accounting.count_written(grouped.entries)
            await accounting.reject(grouped.rejects)
            await write(grouped.output)
            progress.done += size
