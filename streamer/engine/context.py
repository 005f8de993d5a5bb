"""What the stages of one running job share."""

from typing import NamedTuple

from streamer.engine.accounting import Accounting
from streamer.engine.pool import Pool
from streamer.engine.stats import Progress
from streamer.job import Job


class Context(NamedTuple):
    job: Job
    pool: Pool
    accounting: Accounting
    progress: Progress
