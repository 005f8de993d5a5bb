"""Running a job that ends, here or on a cluster."""

from streamer.engine.pool import Pool
from streamer.engine.progress import Progress
from streamer.engine.stats import Stats
from streamer.job import CsvJob, Job, SchemaJob
from streamer.runners.plan import Request
from streamer.runners.publishing import Work, publish


async def run(request: Request, progress: Progress | None = None, pool: Pool | None = None) -> Stats:
    """With no `pool`, it has one of its own."""
    return await publish(request, _work_of(request.job), progress, pool)


def _work_of(job: Job) -> Work:
    """Each kind of job imports only what it needs."""
    if job.cluster:
        from streamer.runners.cluster import rows, traces

        return rows.load_rows_on_cluster if isinstance(job, CsvJob) else traces.build_traces_on_cluster
    if isinstance(job, SchemaJob):
        from streamer.runners.oneshot.schema import infer_schema

        return infer_schema
    if isinstance(job, CsvJob) and job.group_by is not None:
        from streamer.runners.oneshot.groups import group_rows

        return group_rows
    if isinstance(job, CsvJob):
        from streamer.runners.rows import load_rows

        return load_rows
    from streamer.runners.oneshot.traces import build_traces

    return build_traces
