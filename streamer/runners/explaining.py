"""Reading the start of each log, to say how a job would read it."""

from codecs import BOM_UTF8
from contextlib import AsyncExitStack, aclosing

from streamer.engine.protocols import Source
from streamer.engine.records import terminated
from streamer.job import TracesJob
from streamer.logs.detection import LogReaders
from streamer.logs.sampling.deciding import decide
from streamer.logs.sampling.explaining import Explanation, explain
from streamer.logs.sampling.voting import sample_of
from streamer.runners.plan import plan, resolve
from streamer.sources.opening import Opener

_SHOWN_BYTES = 256 * 1024  # of each log, unless its sample is longer


async def explain_logs(job: TracesJob) -> list[Explanation]:
    """Writes nothing, and reads no more of each log than its start."""
    readers = LogReaders(job, announces=False)
    explanations = []
    async with AsyncExitStack() as cleanup:
        opener = Opener(job, cleanup)
        for source in (await resolve(plan(job), opener)).sources:
            origin = opener.origins.get(source)
            setting = readers.detector(source.name, origin.modified if origin else None).setting
            start = await _first_lines(source)
            reading, _ = decide(readers.plain_reading(), setting, sample_of(start).data)
            explanations.append(explain(source.name, reading, setting, start))
    return explanations


async def _first_lines(source: Source) -> bytes:
    data = b""
    async with aclosing(source.blocks(_SHOWN_BYTES)) as blocks:
        async for block in blocks:
            data += block
            if len(data) >= _SHOWN_BYTES and (sample := sample_of(data)).is_full:
                data = data[: max(len(sample.data), data.rfind(b"\n") + 1)]
                break
    return terminated(data.removeprefix(BOM_UTF8))
