"""What the dashboard keeps of a job's records. All of it is bounded."""

import heapq
import re
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec

from streamer.engine.progress import Progress, RowViewer
from streamer.engine.records import Reject
from streamer.engine.rejects import Locate, RejectRecord, reject_record
from streamer.traces.objects import trace_of
from streamer.traces.times import instant

MAX_ROWS = 2000
MAX_REJECTS = 500  # for each reason
MAX_RECENT, MAX_SLOWEST = 500, 100
MAX_TABLES = 50
_ROW_BYTES = 2 << 20  # for each table
_TEXT = 1000
_TREE_BYTES = 64 << 10

_HEAD = re.compile(rb'^\{"id":("(?:[^"\\\n]|\\.)*"),"root":\{"start":"([^"]*)","end":"([^"]*)"', re.MULTILINE)
_SERVICE = re.compile(rb'"service":("(?:[^"\\]|\\.)*")')


class _Rows:
    def __init__(self, names: Sequence[str], viewer: RowViewer) -> None:
        self.names = names
        self.viewer = viewer
        self.lines: deque[bytes] = deque()
        self.size = 0

    @property
    def is_full(self) -> bool:
        return len(self.lines) > MAX_ROWS or self.size > _ROW_BYTES


class Tree(msgspec.Struct, order=True):
    milliseconds: float
    serial: int
    id: str
    start: str
    spans: int
    services: list[str]  # the root's first
    json: bytes  # empty if it is too large to keep


class Samples(Progress):
    """It keeps the first rows and rejects of a one-shot run, and the latest of a followed one."""

    def __init__(self, keeps_latest: bool) -> None:
        super().__init__()
        self.tables: dict[str, _Rows] = {}
        self.rejects: dict[str, deque[RejectRecord]] = {}
        self.recent: deque[Tree] = deque(maxlen=MAX_RECENT)
        self.slowest: list[Tree] = []  # a heap
        self._keeps_latest = keeps_latest
        self._serials = count()

    def saw_rows(self, table: str, names: Sequence[str], viewer: RowViewer, data: bytes) -> None:
        if table not in self.tables and len(self.tables) == MAX_TABLES:
            return
        rows = self.tables.setdefault(table, _Rows(names, viewer))
        if rows.is_full and not self._keeps_latest:
            return
        for line in viewer.sample(data, MAX_ROWS + 1, from_end=self._keeps_latest):
            if len(line) <= _ROW_BYTES and (self._keeps_latest or not rows.is_full):
                rows.lines.append(line)
                rows.size += len(line)
        while self._keeps_latest and rows.is_full:
            rows.size -= len(rows.lines.popleft())

    def saw_rejects(self, rejects: Sequence[Reject], locate: Locate) -> None:
        for reject in rejects[-MAX_REJECTS:] if self._keeps_latest else rejects:
            kept = self.rejects.setdefault(reject.reason, deque(maxlen=MAX_REJECTS))
            if reject.reason != "unrelated" and (self._keeps_latest or len(kept) < MAX_REJECTS):
                kept.append(reject_record(reject._replace(text=reject.text[:_TEXT]), locate))

    def saw_trees(self, data: bytes) -> None:
        heads = list(_HEAD.finditer(data))
        for at, head in enumerate(heads, MAX_RECENT - len(heads)):
            milliseconds = (instant(head[3].decode()) - instant(head[2].decode())).total_seconds() * 1000
            is_slow = len(self.slowest) < MAX_SLOWEST or milliseconds > self.slowest[0].milliseconds
            if at < 0 and not is_slow:
                continue
            line = data[head.start() : data.index(b"\n", head.end())]
            services = [_text(name) for name in dict.fromkeys(_SERVICE.findall(line[:_TREE_BYTES]))]
            kept = line if len(line) <= _TREE_BYTES else b""
            spans = line.count(b'"calls":[')
            tree = Tree(
                milliseconds,
                next(self._serials),
                _text(head[1]),
                head[2].decode()[:40],
                spans,
                services,
                kept,
            )
            self.recent.append(tree)
            if is_slow:
                (heapq.heappush if len(self.slowest) < MAX_SLOWEST else heapq.heapreplace)(self.slowest, tree)

    def rows_page(self, table: str, offset: int, size: int) -> dict[str, Any]:
        rows = self.tables.get(table) or next(iter(self.tables.values()), None)
        lines = list(rows.lines)[:MAX_ROWS] if rows else []
        page = (
            [[v and v[:_TEXT] for v in rows.viewer.decode(line)] for line in lines[offset : offset + size]]
            if rows
            else []
        )
        return {
            "tables": list(self.tables),
            "names": rows.names if rows else [],
            "rows": page,
            "kept": len(lines),
        }


def _text(quoted: bytes) -> str:
    return msgspec.json.decode(quoted, type=str)[:200]


def waterfall(tree: Tree) -> list[dict[str, Any]]:
    """The calls in depth-first order, with times in milliseconds from the root's start."""
    if not tree.json:
        return []
    root, rows = trace_of(tree.json).root, []
    todo, origin = [(root, 0)], instant(root.start)
    while todo:
        call, depth = todo.pop()
        start, end = ((instant(time) - origin).total_seconds() * 1000 for time in (call.start, call.end))
        attributes = " ".join(f"{key}={value}" for key, value in call.attributes.items())
        rows.append(
            {
                "service": call.service,
                "span": call.span,
                "depth": depth,
                "start": start,
                "end": end,
                "note": attributes,
            }
        )
        todo += [(child, depth + 1) for child in reversed(call.calls)]
    return rows
