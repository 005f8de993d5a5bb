"""Tells the dashboard's form what to expect: an output that would suit, and what a job will do to its output."""

import os
from itertools import count
from pathlib import PurePath

from xxhash import xxh3_64

from streamer.job import Job
from streamer.names import without_codec_suffix
from streamer.outputs.resolving import destination_of
from streamer.sources.discovery import is_glob
from streamer.web.preview import SAMPLE_BYTES
from streamer.web.root import Root

_IF_EXISTS = {
    "fail": "If it has records already, the run stops and changes nothing.",
    "append": "Records that it has already stay, and these are added.",
    "replace": "Records that it has already are replaced, once you have confirmed that.",
    "recreate": "Tables that it has already are made anew, once you have confirmed that.",
    "update": "Rows with the same keys are overwritten, once you have confirmed that, and others are added.",
}


def suggested_output(job: Job, root: Root) -> str:
    """Names an output in the root after the job's first input. No file has that name yet."""
    name = PurePath(without_codec_suffix(job.input[0])).stem.lstrip(".")
    if not name or is_glob(name):
        name = "out"
    suffix = ".traces.jsonl" if job.reads_logs else ".db"
    names = (f"{name}{suffix}" if number == 1 else f"{name}-{number}{suffix}" for number in count(1))
    return next(name for name in names if not os.path.lexists(os.path.join(root.path, name)))


def described_output(job: Job) -> str:
    """Says what kind of output a job writes, and what happens to the records that it has already."""
    destination = destination_of(job)
    kind = f"The {'traces' if job.reads_logs else 'rows'} are stored as {destination.title}."
    if job.dry_run:
        return "A dry run stores nothing."
    if job.follow and not job.if_exists:
        return f"{kind} They are written as they come, and a later start goes on where this one stops."
    default = "replace" if destination.replaces_by_default else "fail"
    return f"{kind} {_IF_EXISTS[job.if_exists or default]}"


def stamp_of_inputs(paths: list[str]) -> str:
    """Gives a text that changes when a preview of these inputs would. A log that merely grows keeps its stamp."""
    digest = xxh3_64()
    for path in paths:
        try:
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    digest.update(b"file" + file.read(SAMPLE_BYTES + 1))
            else:
                folder = os.path.dirname(path) if is_glob(path) else path
                digest.update(os.fsencode("/".join(sorted(os.listdir(folder or ".")))))
        except OSError:
            digest.update(b"unreadable")
    return digest.hexdigest()
