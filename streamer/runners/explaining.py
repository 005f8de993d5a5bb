"""Does the work of `streamer explain`: reads the start of each log, to say how a job would read it.

A log's *sample* is the first lines from which its format is detected.
"""

from codecs import BOM_UTF8
from contextlib import AsyncExitStack, aclosing

from streamer.engine.protocols import Source
from streamer.engine.reading.lines import last_line_end
from streamer.engine.records import terminated
from streamer.job import TracesJob
from streamer.logs.detection import LogReaders
from streamer.logs.sampling.deciding import decide
from streamer.logs.sampling.explaining import Explanation, explain
from streamer.logs.sampling.voting import sample_of
from streamer.runners.plan import plan, resolve
from streamer.sources.opening import Opener

_SHOWN_BYTES = 256 * 1024  # how much of each log is explained, unless its sample is longer


async def explain_logs(job: TracesJob) -> list[Explanation]:
    """Explains how the job would read each of its logs. It writes nothing, and reads only the start of each."""
    readers = LogReaders(job, announces=False)
    explanations = []
    async with AsyncExitStack() as cleanup:
        opener = Opener(job, cleanup)
        resolved = await resolve(plan(job), opener)
        for source in resolved.sources:
            origin = opener.origins.get(source)
            modified = origin.modified if origin else None
            record_context = readers.detector(source.name, modified).context
            first_lines = await _first_lines(source)
            reading, _ = decide(readers.plain_reading(), record_context, sample_of(first_lines).data)
            explanations.append(explain(source.name, reading, record_context, first_lines))
    return explanations


async def _first_lines(source: Source) -> bytes:
    """Reads whole lines until it has both _SHOWN_BYTES and a full sample, or the source ends."""
    data = b""
    async with aclosing(source.blocks(_SHOWN_BYTES)) as blocks:
        async for block in blocks:
            data += block
            if len(data) < _SHOWN_BYTES:
                continue
            sample = sample_of(data)
            if sample.is_full:
                # The block may end in mid-line, so that line is dropped. The sample is never cut.
                data = data[: max(len(sample.data), last_line_end(data, len(data)))]
                break
    return terminated(data.removeprefix(BOM_UTF8))
