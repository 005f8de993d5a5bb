"""Running a job that ends, here or on a cluster."""

from contextlib import suppress
from importlib import import_module

from streamer.engine.pool import Pool
from streamer.engine.progress import Progress
from streamer.engine.stats import Stats
from streamer.errors import StreamerError
from streamer.job import CsvJob, Job, SchemaJob, TracesJob
from streamer.kernel import kernel_in_use
from streamer.runners.plan import Request
from streamer.runners.publishing import Work, publish
from streamer.sources.discovery import Local
from streamer.sources.file import FileSource


async def run(request: Request, progress: Progress | None = None, pool: Pool | None = None) -> Stats:
    """With no `pool`, it has one of its own."""
    return await publish(request, _work_of(request.job), progress, pool)


def workers_ahead(request: Request) -> int:
    """How many workers the job is sure to want. What they will need is imported, so that copies of us have it."""
    job, files = request.job, [own for own in request.inputs if isinstance(own, Local)]
    if job.cluster or sum(own.status.st_size for own in files) < job.chunk_size or not job.worker_count():
        return 0
    _work_of(job)
    if kernel_in_use() == "compiled":
        import_module("streamer.tables.compiled" if isinstance(job, CsvJob) else "streamer.traces.compiled")
    if isinstance(job, TracesJob):
        from streamer.logs.detection import import_readers

        largest = max(files, key=lambda own: own.status.st_size)
        with suppress(StreamerError):  # The run will say why.
            whole = FileSource(*largest, may_grow=True).whole()
            import_readers(whole.file.read(0, min(len(whole), 4096)))
    return min(job.worker_count(), sum(own.status.st_size for own in files) // job.chunk_size + 1)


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
