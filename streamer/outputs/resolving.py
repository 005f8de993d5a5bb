"""From --output to a destination. Nothing else looks at what kind of output a job names."""

from streamer import registry
from streamer.errors import UsageError
from streamer.job import Job
from streamer.names import display_name, is_url
from streamer.outputs.destination import Destination
from streamer.outputs.files import Files
from streamer.outputs.paths import is_folder


def destination_of(job: Job) -> Destination:
    """Raises UsageError."""
    output = job.output.lower()
    if not output:
        raise UsageError("--output is empty; name a file, a folder or -")
    for mark, reference in () if is_folder(job.output) else registry.DESTINATIONS.items():
        if output.startswith(mark) if mark.endswith("://") else output.endswith(mark) and not is_url(output):
            destination: Destination = registry.load(reference)(job)
            return destination
    if is_url(output):
        schemes = ", ".join(mark for mark in registry.DESTINATIONS if mark.endswith("://"))
        raise UsageError(f"cannot write to {display_name(job.output)}: the URLs for output are {schemes}")
    return Files(job)
