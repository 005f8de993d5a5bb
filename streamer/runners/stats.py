"""From a job's counters to its Stats."""

import time
from typing import Any

from streamer.engine.counters import Counters
from streamer.engine.stats import Stats
from streamer.job import CsvJob, Job, SchemaJob
from streamer.kernel import kernel_in_use


def stats_of(job: Job, counters: Counters, began: float, **others: Any) -> Stats:
    """`began` is from `time.monotonic`. `others` are what only the runner knows."""
    own: dict[str, Any] = {"kernel": kernel_in_use()}
    if isinstance(job, SchemaJob):
        own = {}
    elif isinstance(job, CsvJob):
        own |= {"tables": dict(counters.tables), "padded": counters.padded}
        own |= {} if job.group_by is None else {"groups": counters.groups}
    else:
        traces = counters.groups
        own |= {"traces": traces, "mean_spans": round(counters.written / (traces or 1), 2)}
        own |= {"mean_depth": round(counters.depths / (traces or 1), 2)}
    return Stats(
        read=counters.read,
        written=counters.written,
        rejected=dict(sorted(counters.rejected.items())),
        seconds=round(time.monotonic() - began, 3),
        **own | others,
    )
