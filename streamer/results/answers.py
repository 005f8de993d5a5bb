"""The two questions that `show` and `summary` ask of some outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from streamer.errors import NotFoundError, StreamerError, UsageError
from streamer.results.blocks import BLOCK_BYTES, Block
from streamer.results.collecting import collect
from streamer.results.output import Output
from streamer.traces.objects import Trace, trace_of

if TYPE_CHECKING:
    from streamer.results.summary import Summary


def find_trace(outputs: Sequence[Output], id: str) -> tuple[Trace, bytes]:
    """With its line of JSON. The id may be spelled as in a log, and have spaces around it."""

    def find(id: str) -> list[bytes]:
        return list({line: None for output in outputs for line in output.find(id)})

    id = id.encode(errors="replace").decode()
    if not (lines := find(id)):
        from streamer.logs.values.ids import trace_id

        plain = id.strip()
        others = dict.fromkeys((plain, trace_id(plain), trace_id(plain).lower()))
        lines = next(filter(None, (find(other) for other in others if other not in (id, ""))), [])
    if not lines:
        raise NotFoundError(f'found no trace "{id.strip()}"')
    try:
        if len(lines) > 1:
            from streamer.traces.unlinking import joined

            lines = [joined(lines).rstrip(b"\n")]
        return trace_of(lines[0]), lines[0]
    except ValueError as error:
        raise StreamerError(f'trace "{id}" is not as streamer wrote it: {error}') from None


def summarise(outputs: Sequence[Output], top: int = 10) -> Summary:
    """It lists `top` slow traces, and as many failed ones."""
    from streamer.results.summary import Summing

    def trees() -> Iterator[Block]:
        return (block for output in outputs for block in output.trees(BLOCK_BYTES))

    if top < 0:
        raise UsageError(f"--top must be at least 0, not {top}")
    summary = collect(trees, partial(Summing, top), sum(output.runs() for output in outputs) > 1).summary
    summary.lines_without_id = sum(output.lines_without_id for output in outputs)
    return summary
