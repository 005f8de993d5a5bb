"""The daemon's FIFO keyed by id: open groups, when each is due, and the ids that have closed.

State is stored by the round, not by the id. A round's fragments are one row of `buffered`, and the
keys that it closed are one row of `closed`. Only fragments that are evicted get a row each.
"""

from array import array
from collections import OrderedDict
from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

import msgspec
from sortedcontainers import SortedList

from streamer.engine.buffer import MAX_BYTES
from streamer.engine.fragments import Fragment
from streamer.engine.records import MAX_GROUP_RECORDS
from streamer.job import Job
from streamer.runners.daemon.state import State

_KEY_BITS = 64
_SIGN = 1 << 63  # SQLite's integers are signed.
_CLOSING_BYTES = 16 << 20  # in one round


class _Round(msgspec.Struct, gc=False):
    id: int
    seen: float
    keys: list[int]
    live: int = 0  # fragments


class _Group(msgspec.Struct, gc=False):
    since: float
    seen: float
    last_end: int
    held: list[tuple[_Round, Fragment]]
    has_root: bool = False
    records: int = 0
    is_evicted: bool = False  # in part or whole
    entry: int | None = None  # in the schedule, where it may be too early but is never too late


class _Closed(NamedTuple):
    seen: float
    clock: int
    keys: "array[int]"


class OpenTraces:
    """Each round calls `add`, then `take_due`, then `save`."""

    def __init__(self, job: Job, state: State) -> None:
        self._job, self._state = job, state
        self._wait, self._expire = round(job.wait * 1e6), round(job.expire * 1e6)
        self._rooted: OrderedDict[int, _Group] = OrderedDict()  # longest without a line first
        self._rootless: OrderedDict[int, _Group] = OrderedDict()
        self._schedule = SortedList()  # each group's deadline and key, as one integer
        self._oversized: set[int] = set()
        self._rounds: dict[int, _Round] = {}
        self._closed: dict[int, _Closed] = {}  # by round
        self._remembered: set[int] = set()
        self._held = self._bytes = 0
        self._round = _Round(self._restore() + 1, 0, [])

    def __len__(self) -> int:
        return len(self._rooted) + len(self._rootless)

    def oldest_since(self, default: float) -> float:
        return min(
            (g.since for groups in (self._rooted, self._rootless) for g in groups.values()), default=default
        )

    def add(self, fragments: Iterable[Fragment], now: float) -> list[Fragment]:
        """Returns those that are late."""
        late = []
        self._round.seen = now
        for fragment in fragments:
            if fragment.key in self._remembered:
                late.append(fragment)
            else:
                self._hold(self._round, fragment)
        return late

    def take_due(self, clock: int | None, quiet_until: float | None, now: float) -> list[list[Fragment]]:
        """Closes groups, as many as one round should write.

        `clock` is the time that all inputs have passed. `quiet_until` is given if no input is behind.
        """
        due: list[list[Fragment]] = []
        ends, size = [], 0
        for key in self._due_keys(clock, quiet_until):
            group = self._rooted.pop(key, None) or self._rootless.pop(key)
            if group.entry is not None:
                self._schedule.remove(group.entry)
            fragments = self._evicted(key) if group.is_evicted else []
            for round, fragment in group.held:
                self._let_go(round, fragment)
                fragments.append(fragment)
            due.append(fragments)
            ends.append(group.last_end)
            size += group.records * len(fragments[0].data) * 8 // len(fragments[0].places)
            if size >= _CLOSING_BYTES:
                break
        if due:
            keys = array("Q", [fragments[0].key for fragments in due])
            closed = _Closed(now, median_low(ends) if clock is None else clock, keys)
            self._closed[self._round.id] = closed
            self._remembered.update(keys)
            self._state.stage(
                "INSERT INTO closed VALUES (?, ?, ?, ?)", [(self._round.id, *closed[:2], keys.tobytes())]
            )
        self._forget(clock, quiet_until)
        return due

    def save(self) -> None:
        round = self._round
        if round.live:
            groups = (self._group(key) for key in dict.fromkeys(round.keys))
            fragments = [f for group in groups if group for _, f in _last_held(group, round)]
            round.keys = [fragment.key for fragment in fragments]
            self._state.stage(
                "INSERT INTO buffered VALUES (?, ?, ?)",
                [(round.id, round.seen, msgspec.msgpack.encode(fragments))],
            )
            self._rounds[round.id] = round
        self._round = _Round(round.id + 1, round.seen, [])
        while self._held > self._job.buffer_size or self._bytes > MAX_BYTES:
            self._evict(next(iter(self._rounds.values())))

    def _group(self, key: int) -> _Group | None:
        return self._rooted.get(key) or self._rootless.get(key)

    def _hold(self, round: _Round, fragment: Fragment) -> None:
        self._note(fragment, round.seen).held.append((round, fragment))
        round.keys.append(fragment.key)
        round.live += 1
        self._held += 1
        self._bytes += len(fragment.data)

    def _let_go(self, round: _Round, fragment: Fragment) -> None:
        round.live -= 1
        self._held -= 1
        self._bytes -= len(fragment.data)
        if not round.live and round.id in self._rounds:
            del self._rounds[round.id]
            self._state.stage("DELETE FROM buffered WHERE id = ?", [(round.id,)])

    def _note(self, fragment: Fragment, seen: float) -> _Group:
        key = fragment.key
        group = self._rooted.pop(key, None) or self._rootless.pop(key, None)
        if group is None:
            group = _Group(seen, seen, fragment.last_end, [])
        elif fragment.last_end > group.last_end:
            group.last_end = fragment.last_end
        group.seen = seen
        group.records += len(fragment.places) // 8
        if group.records > MAX_GROUP_RECORDS:
            self._oversized.add(key)
        if group.entry is None or (fragment.has_root and not group.has_root):
            group.has_root |= fragment.has_root
            self._reschedule(key, group)
        (self._rooted if group.has_root else self._rootless)[key] = group
        return group

    def _deadline(self, group: _Group) -> int:
        return group.last_end + (self._wait if group.has_root else self._expire)

    def _reschedule(self, key: int, group: _Group) -> None:
        if group.entry is not None:
            self._schedule.remove(group.entry)
        group.entry = self._deadline(group) << _KEY_BITS | key
        self._schedule.add(group.entry)

    def _due_keys(self, clock: int | None, quiet_until: float | None) -> Iterable[int]:
        """The caller must close each before it asks for the next."""
        while self._oversized:
            yield self._oversized.pop()
        while clock is not None and self._schedule and self._schedule[0] >> _KEY_BITS < clock:
            key = self._schedule.pop(0) & (1 << _KEY_BITS) - 1
            group = self._rooted.get(key) or self._rootless[key]
            group.entry = None
            if self._deadline(group) < clock:
                yield key
            else:
                self._reschedule(key, group)
        for groups, patience in ((self._rooted, self._job.wait), (self._rootless, self._job.expire)):
            while (
                quiet_until is not None
                and groups
                and groups[key := next(iter(groups))].seen + patience <= quiet_until
            ):
                yield key

    def _evict(self, round: _Round) -> None:
        rows = []
        for key in round.keys:
            if (group := self._group(key)) and group.held and group.held[0][0] is round:
                _, fragment = group.held.pop(0)
                group.is_evicted = True
                rows.append((key - _SIGN, round.seen, msgspec.msgpack.encode(fragment)))
                self._let_go(round, fragment)
        self._state.stage("INSERT INTO evicted VALUES (?, ?, ?)", rows)

    def _evicted(self, key: int) -> list[Fragment]:
        rows = self._state.query("SELECT fragment FROM evicted WHERE key = ? ORDER BY rowid", key - _SIGN)
        self._state.stage("DELETE FROM evicted WHERE key = ?", [(key - _SIGN,)])
        return [self._state.decode(data, Fragment) for (data,) in rows]

    def _forget(self, clock: int | None, quiet_until: float | None) -> None:
        old = [
            id
            for id, closed in self._closed.items()
            if (clock is not None and closed.clock + self._expire < clock)
            or (
                quiet_until is not None
                and closed.seen + self._job.expire <= quiet_until
                and id < self._round.id
            )
        ]
        for id in old:
            self._remembered.difference_update(self._closed.pop(id).keys)
            # Only its row of `closed` says that these keys' fragments in earlier rounds are done with.
            while self._rounds and (round := next(iter(self._rounds.values()))).id < id:
                self._evict(round)
        self._state.stage("DELETE FROM closed WHERE id = ?", [(id,) for id in old])

    def _restore(self) -> int:
        """Returns the id of the last round."""
        state, last = self._state, 0
        for id, seen, clock, keys in state.query("SELECT * FROM closed ORDER BY id"):
            self._closed[last := id] = _Closed(seen, clock, array("Q", keys))
            self._remembered.update(self._closed[id].keys)
        for seen, data in state.query("SELECT seen, fragment FROM evicted ORDER BY rowid"):
            self._note(state.decode(data, Fragment), seen).is_evicted = True
        for id, seen, data in state.query("SELECT * FROM buffered ORDER BY id"):
            round = self._rounds[id] = _Round(id, seen, [])
            last = max(last, id)
            for fragment in state.decode(data, list[Fragment]):
                if fragment.key not in self._remembered:
                    self._hold(round, fragment)
        return last


def _last_held(group: _Group, round: _Round) -> list[tuple[_Round, Fragment]]:
    at = len(group.held)
    while at and group.held[at - 1][0] is round:
        at -= 1
    return group.held[at:]
