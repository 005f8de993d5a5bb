"""The first stage of every job: sources, one after another, cut into whole lines."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

import anyio

from streamer.engine.chunks import Cut, cut_lines
from streamer.engine.context import Context
from streamer.engine.protocols import Source

Input = tuple[Source, Cut | None]  # None ends a source, which has then passed all its checks


@asynccontextmanager
async def reading(context: Context, sources: Sequence[Source]) -> AsyncIterator[AsyncIterator[Input]]:
    """Reads a little ahead, in a task of its own."""
    progress = context.progress
    sizes = [source.size for source in sources if source.size is not None]
    progress.begin("reading", sum(sizes) if len(sizes) == len(sources) else None)
    send, inputs = anyio.create_memory_object_stream[Input](2)

    async def read() -> None:
        for source in sources:
            before = progress.done
            async with aclosing(source.blocks(context.job.chunk_size)) as blocks:
                async for cut in cut_lines(blocks):
                    await send.send((source, cut))
                    progress.done = before + source.position
            await send.send((source, None))
        send.close()

    with send, inputs:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            yield inputs
