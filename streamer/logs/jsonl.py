"""A JSON object on each line."""

import json
from decimal import Decimal
from typing import Any

import msgspec

from streamer.logs.fields import field_reader
from streamer.logs.format import LogFormat

_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


def _parse(line: bytes) -> dict[str, Any]:
    try:
        return _decode(line)
    except msgspec.DecodeError:
        if b"NaN" not in line and b"Infinity" not in line:
            raise
    # Python's own loggers write those two, though JSON has neither.
    record = json.loads(line, parse_float=Decimal, parse_constant=str)
    msgspec.json.encode(record)  # `json` lets half a surrogate pair through, which no output can hold.
    return msgspec.convert(record, dict[str, Any])


FORMAT = LogFormat(lambda job: field_reader(job, "jsonl", _parse))
