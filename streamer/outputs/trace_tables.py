"""Trees as rows of the `traces` and `spans` tables."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from streamer.engine.records import Lines
from streamer.tables.encoders import RowEncoder
from streamer.tables.table import Table
from streamer.tables.values import Field, Type
from streamer.traces.rewriting import decode_sourced
from streamer.traces.spans import Read, Span


def _field(name: str, type: Type = "string", max_length: int | None = None) -> Field:
    return Field(name, type, required=name != "parent_id", max_length=max_length)


_TIMES = (_field("start_time", "datetime"), _field("end_time", "datetime"), _field("duration_us", "integer"))
_ID_LENGTH = 384  # two of them are the longest key that InnoDB takes
TRACES = Table(
    "traces",
    (
        _field("id", max_length=_ID_LENGTH),
        _field("service"),
        *_TIMES,
        _field("span_count", "integer"),
        _field("depth", "integer"),
        _field("tree"),
    ),
    keys=((0,),),
    has_primary_key=True,
)
SPANS = Table(
    "spans",
    (
        *(_field(name, max_length=_ID_LENGTH) for name in ("trace_id", "span_id", "parent_id")),
        _field("service"),
        *_TIMES,
    ),
    keys=((0, 1),),
    has_primary_key=True,
)
SPANS_WITH_ATTRIBUTES = SPANS._replace(fields=(*SPANS.fields, Field("attributes")))


class TreeRows(NamedTuple):
    """A line for each tree: its id alone, its row of `traces`, and all its rows of `spans`."""

    ids: bytes
    traces: bytes
    spans: bytes
    kept: list[int]  # which of the given trees these are
    unfit: list[int]  # the others, which have a time outside the calendar


def tree_rows(data: bytes, encodings: Sequence[RowEncoder], read: Read) -> TreeRows:
    """`data` is lines of `Sourced`, and `encodings` are for ids, traces and spans."""
    trees = list(map(decode_sourced, data.splitlines()))
    text = "\n".join(line for tree in trees for line in tree.lines) + "\n"
    by_trace, _ = read(Lines(text.encode(), range(len(text))))
    trace_rows, span_rows, kept, unfit = [], [], [], []
    for index, (tree, (trace, spans)) in enumerate(zip(trees, by_trace.items(), strict=True)):
        try:
            rows = [
                (
                    trace,
                    span[2],
                    "" if span[3].lower() == "null" else span[3],
                    span[4],
                    *_times(span),
                    *_attributes(span),
                )
                for span in spans
            ]
        except OverflowError:
            unfit.append(index)
            continue
        root = next(row for row in rows if not row[2])
        trace_rows.append((trace, *root[3:7], str(len(rows)), str(tree.depth), tree.tree))
        span_rows += rows
        kept.append(index)
    if not kept:
        return TreeRows(b"", b"", b"", kept, unfit)
    trace_columns = list(map(list, zip(*trace_rows, strict=True)))
    each_span = iter(encodings[2].encode(list(map(list, zip(*span_rows, strict=True)))).splitlines())
    spans_data = b"".join(b"".join(islice(each_span, len(trees[index].lines))) + b"\n" for index in kept)
    return TreeRows(
        encodings[0].encode(trace_columns[:1]), encodings[1].encode(trace_columns), spans_data, kept, unfit
    )


def _attributes(span: Span) -> tuple[str, ...]:
    return (span[7].decode(),) if span[7] else ()


def _times(span: Span) -> tuple[str, str, str]:
    return _utc(span[0]), _utc(span[1]), str((span[1] - span[0]) // timedelta(microseconds=1))


def _utc(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat(" ", "microseconds")[:26]
