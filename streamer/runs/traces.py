"""A traces job."""

from typing import Any

from streamer.engine.context import Context
from streamer.engine.pipeline import run_grouped
from streamer.engine.protocols import TimedFormat
from streamer.kernel import kernel_in_use
from streamer.runs.plan import Plan
from streamer.runs.run import Outcome, Outputs, Publishable


async def build_traces(context: Context, planned: Plan, outputs: Outputs) -> Outcome:
    output: Publishable
    if planned.paths:
        [path] = planned.paths.values()
        output = sink = outputs.records(path)
        await run_grouped(context, planned.sources, trace_format(), sink)
    else:
        from streamer.runs.trace_tables import load_traces
        from streamer.sinks.database import open_database

        output = database = await outputs.cleanup.enter_async_context(open_database(context.job))
        await load_traces(context, planned.sources, trace_format(), database)

    def stats() -> dict[str, Any]:
        tally = context.tally
        return {
            "kernel": kernel_in_use(),
            "traces": tally.groups,
            "mean_spans": round(tally.written / (tally.groups or 1), 2),
            "mean_depth": round(tally.depths / (tally.groups or 1), 2),
        }

    return output, stats


def trace_format() -> TimedFormat:
    if kernel_in_use() == "python":
        from streamer.traces.format import TraceFormat

        return TraceFormat()
    from streamer.traces.compiled import CompiledTraceFormat

    return CompiledTraceFormat()
