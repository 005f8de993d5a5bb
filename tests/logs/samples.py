"""The sample lines of the built-in definitions."""

from pathlib import Path
from unittest.mock import patch

from streamer.engine.records import Lines
from streamer.job import TracesJob
from streamer.logs.compiled.consultant import ChunkConsultant
from streamer.logs.definitions import catalog
from streamer.logs.definitions.definition import parse_definitions
from streamer.logs.detection import LogReaders

DEFINITIONS = {path: parse_definitions(Path(path).read_text()) for path in catalog.paths()}
SAMPLES = [
    (definition.name, sample)
    for definitions in DEFINITIONS.values()
    for definition in definitions
    for sample in definition.samples
]


def lines_left_to_python(data, **options):
    """Reads a log with the kernel, and counts the lines that it hands to Python to read or to unwrap."""
    detector = LogReaders(TracesJob(**options), announces=False).detector("app.log", 1773478800)
    extract, _ = detector.choose(data, len(data), is_last=True)
    with (
        patch.object(ChunkConsultant, "read", autospec=True, side_effect=ChunkConsultant.read) as read,
        patch.object(ChunkConsultant, "feed", autospec=True, side_effect=ChunkConsultant.feed) as feed,
        patch.object(type(extract), "in_python", side_effect=AssertionError("the kernel was not used")),
    ):
        assert extract(Lines(data, range(len(data))), False).records.data
    return sum(len(call.args[1]) for call in read.call_args_list) + feed.call_count
