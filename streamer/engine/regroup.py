"""The second pass: grouping on disk, for the ids that the buffer could not settle."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping, Set
from contextlib import aclosing

from streamer.engine.chunks import Chunk
from streamer.engine.context import Context
from streamer.engine.dealing import Block, Dealt, deal_lines, reject_too_many
from streamer.engine.partitions import MAX_PART_BYTES, Part, partition
from streamer.engine.pool import Call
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
    job, pool, tally, progress = context

    async def deal() -> AsyncIterator[Dealt]:
        calls = (
            (
                chunk,
                Call(
                    deal_lines, format, chunk.lines, 0, wanted and wanted[chunk.number], size=len(chunk.data)
                ),
            )
            async for chunk in chunks
        )
        size = 0
        async for chunk, (dealt, lines, rejects) in pool.map(calls):
            good = sum(map(len, dealt.numbers)) // 8
            size += sum(map(len, dealt.texts)) + 8 * good
            await tally.admit(chunk, lines, good, rejects)
            yield dealt
        progress.begin("joining", size)

    async def deal_again(blocks: AsyncIterable[Block], level: int) -> AsyncIterator[Dealt]:
        calls = ((None, Call(deal_lines, format, b.lines, level, None, size=b.size)) async for b in blocks)
        async for _, result in pool.map(calls):
            yield result.dealt

    async def renderings(parts: AsyncIterable[Part]) -> AsyncIterator[tuple[int, Call[Grouped]]]:
        async for part in parts:
            if part.size > MAX_PART_BYTES and part.records > MAX_GROUP_RECORDS:
                async for block in part.blocks():
                    yield block.size, Call(reject_too_many, block.lines, size=block.size)
            else:
                yield part.size, Call(format.group, (await part.whole()).lines, True, size=part.size)

    async with aclosing(partition(deal(), deal_again, job.temp_dir)) as parts:
        async for size, grouped in pool.map(renderings(parts)):
            tally.count_written(grouped.entries)
            await tally.reject(grouped.rejects)
            await draft.append([grouped.output])
            progress.done += size
