"""Bringing state of an earlier format up to date, in one transaction.

Format 2 holds open traces as span records, where format 1 held the lines of their logs. It also notes
which files are packed, which format 1 told from their names, has a setting for each table, and keeps an
Export for each file that was reloaded, where format 1 kept its Stamp.
Its claims are in buckets, where format 1 had a row for each.

Format 3 holds the lines of a log's record that may go on, which format 2 left unread in their file. It does not save
how each log is read, so it has no use for the note that format 2 kept of that.
"""

from array import array
from collections.abc import Iterator
from itertools import groupby

import msgspec
from msgspec.structs import replace
from xxhash import xxh64_intdigest

from streamer.engine.fragments import Fragment, lines_of
from streamer.errors import StreamerError
from streamer.job import Job, TracesJob
from streamer.logs.detection import LogReaders
from streamer.names import display_name
from streamer.runners.daemon.claims import STORE_BUCKET
from streamer.runners.daemon.exports import Export
from streamer.runners.daemon.state import OLD_CLAIMS, VERSION, State
from streamer.sources.tail.checkpoint import Checkpoint
from streamer.sources.tail.stamps import Stamp
from streamer.tables.claim_buckets import bucket_of
from streamer.tables.header import Layout
from streamer.traces.linking import trace_format
from streamer.traces.spans import read_spans

_encode = msgspec.msgpack.encode


def migrate(job: Job, state: State) -> None:
    if state.version == VERSION:
        return
    if state.version == 1:
        _from_format_1(job, state)
    state.commit()


def _from_format_1(job: Job, state: State) -> None:
    for id, saved in list(state.query("SELECT id, mark FROM tracks")):
        checkpoint = state.decode(saved, Checkpoint)
        checkpoint.is_packed = checkpoint.path.lower().endswith((b".gz", b".zip"))
        state.stage("UPDATE tracks SET mark = ? WHERE id = ?", [(_encode(checkpoint), id)])
    for table, layout in state.get("headers", dict[str, Layout], {}).items():
        state.set(f"header {table}", layout)
    for table in state.get("tables", list[str], []):
        state.set(f"owns {table}", True)
    state.unset("headers")
    state.unset("tables")
    loaded = [
        (_encode(Export(state.decode(stamp, Stamp))), path)
        for path, stamp in state.query("SELECT * FROM loaded")
    ]
    state.stage("UPDATE loaded SET stamp = ? WHERE path = ?", loaded)
    state.stage(OLD_CLAIMS, [()])
    state.stage_lazily(STORE_BUCKET, lambda: _buckets(state))
    state.stage("DELETE FROM claims", [()])
    if isinstance(job, TracesJob):
        _extract_open_traces(LogReaders(job, announces=False), state)


def _buckets(state: State) -> Iterator[tuple[str, int, bytes]]:
    rows = state.query("SELECT key, digest, claim FROM claims ORDER BY key, digest")
    for (key, bucket), own in groupby(rows, key=lambda row: (row[0], bucket_of(row[1]))):
        yield key, bucket, b"".join(digest + rest for _, digest, rest in own)


def _extract_open_traces(readers: LogReaders, state: State) -> None:
    format = trace_format()
    closed = {key for (keys,) in state.query("SELECT keys FROM closed") for key in array("Q", keys)}

    def as_records(fragment: Fragment) -> Fragment:
        lines = lines_of([fragment])
        extract, _ = readers.detector("", None).choose(lines.data, 0, is_last=True)
        records = extracted.records if (extracted := extract(lines)) else lines
        traces, _ = read_spans(records)
        # An id is now written without 0x or a padding of zeros, which changes its key.
        spellings = (
            f"{prefix}{'0' * zeros}{id}" for id in traces for prefix in ("", "0x") for zeros in (0, 16)
        )
        is_same = fragment.key in {xxh64_intdigest(spelling.encode()) for spelling in spellings}
        if not is_same or sum(map(len, traces.values())) != len(lines.places):
            raise StreamerError(
                f"the state in {display_name(state.folder)} has open traces that were read with another "
                "--format, --pattern or --field; start once with the earlier options"
            )
        key = fragment.key if fragment.key in closed else format.find_keys(records).keys[0]
        return replace(fragment, key=key, data=records.data)

    for id, saved in state.query("SELECT id, fragments FROM buffered"):
        fragments = list(map(as_records, state.decode(saved, list[Fragment])))
        state.stage("UPDATE buffered SET fragments = ? WHERE id = ?", [(_encode(fragments), id)])
    evicted = state.query("SELECT rowid, fragment FROM evicted")
    changed = [(id, as_records(state.decode(saved, Fragment))) for id, saved in evicted]
    rows = ((own.key - 2**63, _encode(own), id) for id, own in changed)
    state.stage("UPDATE evicted SET key = ?, fragment = ? WHERE rowid = ?", rows)
