"""A traces job."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from streamer.engine.accounting import Accounting
from streamer.engine.context import Context
from streamer.engine.pipeline import read_draft, run_grouped
from streamer.engine.protocols import Source, TimedFormat
from streamer.engine.scratch import Scratch
from streamer.job import TracesJob
from streamer.kernel import kernel_in_use
from streamer.logs.fields import reader_for
from streamer.outputs.paths import database_kind, is_endpoint
from streamer.outputs.publishers.single import Discard
from streamer.runners.plan import Plan
from streamer.runners.publishing import Outcome, Outputs, Publishable
from streamer.traces.format import TraceFormat
from streamer.traces.rewriting import RewritingFormat
from streamer.traces.spans import Read, read_spans


async def build_traces(context: Context, planned: Plan, outputs: Outputs) -> Outcome:
    job, sources = context.job, planned.sources
    assert isinstance(job, TracesJob)
    format = trace_format(job)
    output: Publishable = Discard()
    if planned.paths:
        [path] = planned.paths.values()
        output = sink = outputs.records(path)
        await run_grouped(context, sources, format, sink)
    elif database_kind(job.output):
        from streamer.outputs.sql.database import open_database
        from streamer.runners.traces import load_trees, open_trace_tables

        output = database = await outputs.cleanup.enter_async_context(open_database(job))
        tables = await open_trace_tables(database, job)
        await load_trees(context, await _settled(context, sources, format, outputs), database, tables)
    else:
        from streamer.outputs.otlp.endpoint import open_endpoint
        from streamer.runners.traces import post_trees

        endpoint = await outputs.cleanup.enter_async_context(open_endpoint(job))
        trees = await _settled(context, sources, format, outputs)
        if not job.dry_run:
            async for batch in trees:
                await post_trees(context.accounting, batch, endpoint)
    return output, lambda: trace_stats(context.accounting)


def trace_stats(accounting: Accounting) -> dict[str, Any]:
    return {
        "kernel": kernel_in_use(),
        "traces": accounting.groups,
        "mean_spans": round(accounting.written / (accounting.groups or 1), 2),
        "mean_depth": round(accounting.depths / (accounting.groups or 1), 2),
    }


async def _settled(
    context: Context, sources: Sequence[Source], format: TimedFormat, outputs: Outputs
) -> AsyncIterator[bytes]:
    """Groups all input into a draft, and then gives that in batches of whole lines."""
    draft = outputs.cleanup.enter_context(Scratch.temporary(context.job.temp_dir))
    await run_grouped(context, sources, format, Discard(draft))
    return read_draft(context, draft, context.job.chunk_size)


def span_reader(job: TracesJob) -> Read:
    return reader_for(job).read_spans if job.is_structured else read_spans


def trace_format(job: TracesJob) -> TimedFormat:
    """For a sink that may refuse a tree, it renders each with its sources."""
    format: TimedFormat = TraceFormat(span_reader(job))
    if kernel_in_use() == "compiled" and not job.keep:
        from streamer.traces.compiled import CompiledTraceFormat
        from streamer.traces.transcoded import TranscodedFormat

        format = TranscodedFormat(reader_for(job)) if job.is_structured else CompiledTraceFormat()
    if job.emit == "otlp" or is_endpoint(job.output):
        from streamer.outputs.otlp.encoder import to_otlp

        return RewritingFormat(format, to_otlp, keeps_sources=is_endpoint(job.output))
    return RewritingFormat(format, keeps_sources=True) if database_kind(job.output) else format
