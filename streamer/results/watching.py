"""Watches for new traces that pass some filters, for `find --follow`."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from xxhash import xxh3_64_intdigest

from streamer.results.answers import matching_lines
from streamer.results.blocks import up_to_id
from streamer.results.filters import Selection
from streamer.results.opening import open_output
from streamer.traces.unlinking import join_trees

_LEAST_PAUSE = 1.0  # seconds
_PAUSE_FACTOR = 3  # It pauses for so many times as long as a search has taken.
_RECENT_BYTES = 32 << 20  # of trees that are kept for their later parts


class RecentTrees:
    """Joins each part of a trace to those that came before it, so that the filters see all of its lines."""

    def __init__(self) -> None:
        self._trees: OrderedDict[bytes, bytes] = OrderedDict()  # by `up_to_id`
        self._size = 0

    def joined(self, tree: bytes) -> bytes:
        id = up_to_id(tree)
        if earlier := self._trees.pop(id, None):
            self._size -= len(earlier)
            tree = join_trees([earlier.rstrip(), tree.rstrip()])
        self._trees[id] = tree
        self._size += len(tree)
        while self._size > _RECENT_BYTES:
            _, oldest = self._trees.popitem(last=False)
            self._size -= len(oldest)
        return tree


def are_outputs(inputs: Sequence[str], prefix: str | None) -> bool:
    """Tells whether all inputs are outputs, and not logs."""
    for given in inputs:
        output = open_output(given, prefix)
        if output is None:
            return False
        try:
            if output.may_be_log and not output.has_traces():
                return False
        finally:
            output.close()
    return True


def new_matches(inputs: Sequence[str], prefix: str | None, selection: Selection) -> Iterator[bytes]:
    """Searches some outputs again and again, and yields each trace that did not match the time before."""
    known: set[int] | None = None  # hashes of ids
    while True:
        began = time.monotonic()
        outputs = [output for given in inputs if (output := open_output(given, prefix))]
        matching = set()
        try:
            for line in matching_lines(outputs, selection):
                id_hash = xxh3_64_intdigest(up_to_id(line))
                matching.add(id_hash)
                if known is not None and id_hash not in known:
                    yield line
        finally:
            for output in outputs:
                output.close()
        known = matching
        time.sleep(max(_LEAST_PAUSE, _PAUSE_FACTOR * (time.monotonic() - began)))
