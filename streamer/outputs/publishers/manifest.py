"""How a cluster's output lies in its folder."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

import msgspec

from streamer.errors import StreamerError, UsageError, explained
from streamer.job import Job
from streamer.names import display_name
from streamer.outputs.file_type import any_suffix
from streamer.outputs.paths import PART_NAME

MANIFEST = "manifest.json"


class Part(msgspec.Struct):
    path: str  # within the folder
    table: str
    records: int  # its lines, or rows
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


def existing_parts(output: str, table: str) -> list[str]:
    """Of any type. Traces may lie in the output's folder itself, and any table in a folder of its own."""
    paths = []
    for folder in [os.path.join(output, table), *[output] * (table == "traces")]:
        if os.path.isdir(folder):
            with explained(f"read {display_name(folder)}"):
                names = sorted(os.listdir(folder))
            paths += [
                os.path.join(folder, name) for name in names if re.fullmatch(PART_NAME + any_suffix(), name)
            ]
    return paths


def check_parts(job: Job, folder: str, tables: Collection[str]) -> None:
    """A folder never has a table both as one file and as parts, and keeps files that are not ours."""
    manifest, name = read_manifest(folder), display_name(folder)
    parts = manifest.parts if manifest else []
    has_parts = any(part.table in tables for part in parts)
    if has_parts and not job.cluster:
        raise UsageError(f"{name} has the parts of a cluster's run; remove them, or write to another folder")
    if has_parts and job.if_exists == "fail":
        raise StreamerError(f"{name} already has records, and --if-exists is fail")
    if job.cluster and not job.force:
        if not manifest and os.path.lexists(os.path.join(folder, MANIFEST)):
            raise UsageError(f"{name} has a {MANIFEST} that is not streamer's; use --force to replace it")
        listed = {os.path.join(folder, part.path) for part in parts}
        for path in (
            path for table in tables for path in existing_parts(folder, table) if path not in listed
        ):
            raise UsageError(
                f"{display_name(path)} is in no manifest of streamer's; use --force to remove it"
            )
