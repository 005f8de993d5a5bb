"""The graph of tasks, for records that are grouped by id:

    sources ─▶ chunks ─▶ parse (pool) ─▶ FIFO keyed by id ─▶ processor (pool) ─▶ draft ─▶ sink
                 └─▶ spool ─▶ second pass, for ids that the FIFO could not settle ──┘

Every stream is bounded, so a slow stage slows the readers. Calls to the pool travel down the
streams in input order, so the output does not depend on which worker finishes first.
"""

import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, aclosing

import anyio

from streamer.engine.buffer import Buffer, Eviction
from streamer.engine.context import Context
from streamer.engine.eviction_log import EvictionLog
from streamer.engine.lines import Chunk, cut_lines
from streamer.engine.pool import PoolCall
from streamer.engine.protocols import GroupFormat, Sink, Source
from streamer.engine.reader import reading
from streamer.engine.records import MAX_RECORD_BYTES, Grouped
from streamer.engine.scratch import Scratch
from streamer.engine.second_pass import regroup
from streamer.engine.spool import Spool

_Evicted = tuple[Eviction, PoolCall[Grouped] | None]


async def run_grouped(
    context: Context,
    sources: Sequence[Source],
    format: GroupFormat,
    sink: Sink,
    limit: int = MAX_RECORD_BYTES,
) -> None:
    """Writes to `sink` what grouping all the input in memory would give. The caller commits."""
    with ExitStack() as files:

        def scratch() -> Scratch:
            return files.enter_context(Scratch.temporary(context.job.temp_dir))

        draft = sink.draft or scratch()
        spool = Spool(scratch())
        eviction_log = EvictionLog(draft, scratch(), scratch(), context.accounting)
        async with reading(context, sources, limit) as inputs, aclosing(spool.record(inputs)) as chunks:
            await _first_pass(context, format, chunks, eviction_log)
            if not eviction_log.is_scattered:
                await eviction_log.find_repeats(context.pool, context.job.temp_dir)
            await eviction_log.take_back()
            if eviction_log.is_scattered:
                await regroup(context, format, spool.from_start(chunks), None, draft)
            elif eviction_log.unsettled:
                wanted = await eviction_log.unsettled_chunks()
                await regroup(context, format, spool.replay(wanted), wanted, draft)
        if draft is not sink.draft:
            async for lines in read_draft(context, draft):
                await sink.write([lines])


async def _first_pass(
    context: Context, format: GroupFormat, chunks: AsyncIterable[Chunk], eviction_log: EvictionLog
) -> None:
    """Groups in the FIFO. Stops early, and leaves the rest of `chunks`, if the input is scattered."""
    job, pool, accounting, progress = context
    buffer = Buffer(job.buffer_size, job.evict_batch)
    send, evicted = anyio.create_memory_object_stream[_Evicted](pool.window)

    async def evict(evictions: Iterable[Eviction]) -> None:
        for eviction in evictions:
            joined = eviction.joined
            call = PoolCall(format.group, joined, False, size=len(joined.data))
            await send.send((eviction, await pool.submit(call) if joined.data else None))

    async def fill() -> None:
        calls = ((c, PoolCall(format.group, c.lines, False, size=len(c.data))) async for c in chunks)
        with send:
            async for chunk, grouped in pool.map(calls):
                if eviction_log.is_scattered:
                    return
                await accounting.admit(chunk, grouped.lines, len(grouped.members), grouped.rejects)
                await eviction_log.note_chunk(grouped.keys)
                await evict(buffer.add(chunk.lines, grouped))
                progress.buffered = len(buffer)
            await evict(buffer.drain())
            progress.buffered = 0

    with send, evicted:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fill)
            async for eviction, call in evicted:
                if call:
                    eviction.fill_gaps(await call.result())
                await eviction_log.write(eviction)


async def read_draft(context: Context, draft: Scratch, size: int = 1 << 20) -> AsyncIterator[bytes]:
    """The last phase. It gives whole lines, which sinks may parse and jobs that share stdout may mix."""
    context.progress.begin("writing", draft.size)
    async for cut in cut_lines(draft.blocks(size), sys.maxsize):
        yield cut.data
        context.progress.done += len(cut.data)
