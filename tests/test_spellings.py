"""Names and lengths of time mean the same wherever they are given."""

import os

import pytest

from streamer import TracesJob
from streamer.errors import UsageError
from streamer.logs.rotation import log_and_turn
from streamer.logs.values.services import service_of
from streamer.outputs.own_files import OwnFiles
from streamer.results.moments import length_in_microseconds
from streamer.sources.discovery import would_be_input


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("500ms", 0.5), ("1m30s", 90), ("5min", 300), ("10M", 600), ("1.5d", 129_600), ("1d2h", 93_600)],
)
def test_a_length_of_time(text, seconds):
    assert TracesJob(timeout=text).timeout == seconds
    assert length_in_microseconds("--slower", text) == seconds * 10**6


@pytest.mark.parametrize("text", ["", "d", "-5", "-5s", "1d5", "1d1d", "soon"])
def test_no_length_of_time(text):
    with pytest.raises(UsageError, match="500ms"):
        TracesJob(timeout=text)
    with pytest.raises(UsageError, match="500ms"):
        length_in_microseconds("--slower", text)


@pytest.mark.parametrize("suffix", ["gz", "GZ", "gzip", "zst", "zstd", "xz", "bz2"])
def test_a_compressed_rotation_belongs_to_its_log(suffix):
    assert service_of(f"pay.log.1.{suffix}") == "pay"
    assert log_and_turn(f"pay.log.1.{suffix}")[0] == "pay.log"


@pytest.mark.parametrize(
    ("pattern", "path", "is_input"),
    [
        ("l/**/a/**/x.log", "l/a/b/x.log", True),
        ("l/**/app*.log", "l/app/other.log", False),
        ("l/*", "l/pod/0.log", True),
        ("l/*.log", "l/pod/0.log", False),
        ("l/*", "l/out.jsonl.rejects.jsonl.gz", False),
    ],
)
def test_a_glob_names_the_same_files_with_no_look_at_the_disk(pattern, path, is_input):
    job = TracesJob(input=(pattern,))
    assert would_be_input(job, OwnFiles(files=[]), os.path.abspath(path)) == is_input
