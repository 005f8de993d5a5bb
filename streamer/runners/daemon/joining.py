"""Adding late lines to traces that a database already has."""

from array import array

from streamer.engine.records import Lines
from streamer.outputs.destination import Destination
from streamer.outputs.trace_encoding import STORED
from streamer.runners.daemon.status import Status, may_pass
from streamer.traces.objects import trace_of
from streamer.traces.spans import make_records, read_spans
from streamer.traces.unlinking import fields_of


async def with_stored(late: Lines, destination: Destination, status: Status) -> Lines:
    """These records, and those of the same traces that are stored."""

    async def attempt() -> list[str]:
        async with destination.varied(dry_run=True).open([]) as writer:
            return await writer.stored_trees(destination.trace_tables[0], list(read_spans(late)[0]))

    fields = [
        own for tree in await status.persist(attempt, may_pass) for own in fields_of(trace_of(tree.encode()))
    ]
    places = array("Q", late.places) + array("Q", [STORED]) * len(fields)
    return Lines(late.data + make_records(fields, [b""] * len(fields)), places)
