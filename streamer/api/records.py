"""Rows as Python objects."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import msgspec

from streamer.engine.worker import call


class RowBatch(msgspec.Struct):
    """Valid rows of one table, in input order. A number with a fraction or an exponent is a Decimal."""

    table: str
    rows: list[dict[str, Any]]


_decode_rows = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode_lines


def row_batch(table: str, data: bytes) -> RowBatch:
    return RowBatch(table, call(_decode_rows, (data,)))
