"""One job under each runner, with an outcome that can be compared."""

from pathlib import Path
from typing import NamedTuple

import anyio
import pytest

import streamer
from streamer.errors import StreamerError, UsageError
from streamer.runners.daemon.job import followed_stats
from tests.runners.daemon.driving import backdate, daemon
from tests.running import files_here, read_jsonl

COUNTS = ("read", "written", "rejected", "traces", "mean_spans", "mean_depth", "tables", "padded")


class Outcome(NamedTuple):
    counts: dict
    rejects: list  # sorted
    tables: dict  # as `Destination.read` gives them

    def rejected(self, *keys):
        return [tuple(reject.get(key) for key in keys or ("line", "reason")) for reject in self.rejects]


def put(name, data):
    """Adds an input."""
    (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    backdate(path)


class Runner(NamedTuple):
    name: str
    cluster: str | None

    def run(self, kind, destination, **options):
        """Runs on the folder `in`. Where the runner cannot use this destination, it checks the refusal and gives None."""
        options = (
            {"input": "in", "rejects": "rejects.jsonl", "chunk_size": 3000} | destination.options | options
        )
        if reason := destination.refusals.get(self.name):
            before = files_here()
            with pytest.raises(UsageError, match=reason):
                self.stats(kind, options)
            assert files_here() == before
            return None
        stats = self.stats(kind, options)
        rejects = sorted(read_jsonl("rejects.jsonl"), key=lambda r: (r["source"], r["line"], r["text"]))
        counts = {key: value for key in COUNTS if (value := getattr(stats, key)) is not None}
        return Outcome(counts, rejects, destination.read())

    def fails(self, kind, destination, caplog, **options):
        """The message for input that cannot be read. A daemon logs it, and sets the file aside."""
        try:
            self.run(kind, destination, **options)
        except StreamerError as error:
            return str(error)
        [message] = [record.message for record in caplog.records if record.message.startswith("set aside")]
        return message

    def stats(self, kind, options):
        if self.name == "follow":
            return anyio.run(_follow, kind, options)
        return streamer.run(kind(**options, workers=0, cluster=self.cluster, split_size=10_000))


async def _follow(kind, options):
    async with daemon(kind, **options | {"wait": 1e10, "expire": 1e10}) as running:
        for seconds in (0, 31, 2e10, 2e10, 2e10):
            await running.catch_up(seconds)
    return followed_stats(running.follower.job, running.status, 0, 0)
