"""How an id becomes one of OTLP's. If it could not be told from the result, it also travels in an attribute."""

import hashlib
import re
from typing import NamedTuple

_is_hex = re.compile(r"(?:0x)?((?!0*$)[0-9a-f]+)", re.IGNORECASE | re.ASCII).fullmatch
_is_grouped = re.compile(  # a UUID, or X-Ray's form
    r"(?:1-(?=\w{8}-\w{24}$)|(?=\w{8}(?:-\w{4}){3}-\w{12}$))([0-9a-f-]+)", re.IGNORECASE | re.ASCII
).fullmatch


class IdKind(NamedTuple):
    digits: int  # in hex
    attribute: str

    def mapped(self, id: str) -> tuple[str, bool]:
        """The id in hex, and whether that says it all. Only one of no known form is hashed."""
        if (digits := _is_hex(id)) and len(digits[1]) in (16, self.digits):
            return digits[1].lower().zfill(self.digits), True
        if self.digits == 32 and (groups := _is_grouped(id)):
            return groups[1].replace("-", "").lower(), False
        if (
            16 < len(id) <= 20 and id.isascii() and id.isdecimal() and 0 < int(id) < 2**64
        ):  # as Datadog has them
            return f"{int(id):0{self.digits}x}", False
        return hashlib.sha256(id.encode()).hexdigest()[: self.digits], False


TRACE_ID, SPAN_ID = IdKind(32, "streamer.trace_id"), IdKind(16, "streamer.span_id")
