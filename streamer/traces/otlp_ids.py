"""How an id that OTLP cannot hold travels: as its hash, with the id itself in an attribute."""

import hashlib
from typing import NamedTuple


class IdKind(NamedTuple):
    digits: int  # in hex
    attribute: str

    def hashed(self, id: str) -> str:
        return hashlib.sha256(id.encode()).hexdigest()[: self.digits]


TRACE_ID, SPAN_ID = IdKind(32, "streamer.trace_id"), IdKind(16, "streamer.span_id")
