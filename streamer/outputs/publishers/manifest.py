"""How a cluster's output lies in its folder."""

import os
import re
from contextlib import suppress

import msgspec

from streamer.errors import explained
from streamer.job import Job, TracesJob
from streamer.names import display_name

MANIFEST = "manifest.json"
PART = re.compile(r"part-\d{5,}\.jsonl")


class Part(msgspec.Struct):
    path: str  # within the folder
    table: str
    records: int  # its lines
    bytes: int


class Manifest(msgspec.Struct):
    parts: list[Part]


def read_manifest(folder: str) -> Manifest | None:
    """None if there is none of ours."""
    path = os.path.join(folder, MANIFEST)
    if os.path.isfile(path):
        with (
            explained(f"read {display_name(path)}"),
            suppress(ValueError, RecursionError),
            open(path, "rb") as file,
        ):
            return msgspec.json.decode(file.read(), type=Manifest)
    return None


def part_path(job: Job, table: str, index: int) -> str:
    """Traces lie in the folder itself, and any other table in a folder of its own."""
    is_on_top = isinstance(job, TracesJob) and not job.table_prefix
    return os.path.join("" if is_on_top else table, f"part-{index:05}.jsonl")


def existing_parts(job: Job, table: str) -> list[str]:
    """In either place, for the one name that both traces and a CSV table may have."""
    paths = []
    for folder in [os.path.join(job.output, table), *[job.output] * (table == "traces")]:
        if os.path.isdir(folder):
            with explained(f"read {display_name(folder)}"):
                paths += [
                    os.path.join(folder, name) for name in sorted(os.listdir(folder)) if PART.fullmatch(name)
                ]
    return paths
