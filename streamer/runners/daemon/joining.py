"""Adding late lines to traces that a database already has."""

from array import array

from streamer.engine.records import Lines
from streamer.outputs.destination import Destination
from streamer.outputs.trace_encoding import STORED
from streamer.runners.daemon.status import Status
from streamer.traces.spans import read_spans
from streamer.traces.unlinking import records_of


async def with_stored(late: Lines, destination: Destination, status: Status) -> Lines:
    """These records, and those of the same traces that are stored."""
    table, ids = destination.trace_tables[0], list(read_spans(late)[0])
    trees = await status.ask(destination, [], lambda writer: writer.stored_trees(table, ids))
    records, count = records_of(map(str.encode, trees))
    return Lines(late.data + records, array("Q", late.places) + array("Q", [STORED]) * count)
