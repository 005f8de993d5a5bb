"""The keys that a followed table's rows hold, in the state.

The latest are in memory, and are saved as a list of changes. When they are many, each moves to a row of its own.
Both are in the table `claims`: a change is under the key's name and " recent", with its number for a digest.
"""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, groupby

import msgspec

from streamer.runners.daemon.state import State
from streamer.tables.keys import CLAIM_BYTES, DIGEST_BYTES, NO_KEY, KeySet, claim_at, new_claims

_RECENT, _ADDED, _REMOVED = " recent", b"+", b"-"
_MOST_RECENT = 1 << 21  # in all of a job's keys
_FILTER_BITS = 28
_INSERT = "INSERT OR REPLACE INTO claims VALUES (?, ?, ?)"


class _StoredClaims:
    """One key's claims."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        self._recent, self._changes, self._saved = new_claims(), list[bytes](), 0
        self._freed: set[bytes] = set()  # of those that have rows, until the next commit
        self.recent_count = 0
        for (change,) in self._saved_changes():
            self._apply(change[:1], change[1:])
            self._saved += 1
        self._has_rows = any(state.query("SELECT 1 FROM claims WHERE key = ? LIMIT 1", name))
        self._filter: bytearray | None = None  # a bit for the start of each row's digest

    def get(self, claim: bytes) -> bytes | None:
        if (
            (held := self._recent.get(claim))
            or not self._has_rows
            or (digest := claim[:DIGEST_BYTES]) in self._freed
        ):
            return held
        rows = self._state.query("SELECT claim FROM claims WHERE key = ? AND digest = ?", self._name, digest)
        return next((digest + rest for (rest,) in rows), None)

    def add_free(self, claims: bytes) -> list[int]:
        held = [row for row in self._may_have_rows(claims) if self.get(claim_at(claims, row))]
        if held:
            others = bytearray(claims)
            for row in held:
                others[row * CLAIM_BYTES : row * CLAIM_BYTES + DIGEST_BYTES] = NO_KEY
            claims = bytes(others)
        self._changes.append(_ADDED + claims)
        return sorted([*held, *self._apply(_ADDED, claims)])

    def remove(self, claim: bytes) -> None:
        if held := self._recent.get(claim.ljust(CLAIM_BYTES)):
            self._changes.append(_REMOVED + held)
            self._apply(_REMOVED, held)
        else:
            self._freed.add(claim[:DIGEST_BYTES])

    def save(self) -> None:
        name, freed, self._freed = self._name, self._freed, set()
        self._state.stage(
            "DELETE FROM claims WHERE key = ? AND digest = ?", ((name, digest) for digest in freed)
        )
        changes = [
            (kind + b"".join(change[1:] for change in own))
            for kind, own in groupby(self._changes, key=lambda own: own[:1])
        ]
        self._state.stage(
            _INSERT, ((name + _RECENT, at.to_bytes(8), own) for at, own in enumerate(changes, self._saved))
        )
        self._changes, self._saved = [], self._saved + len(changes)

    def move_to_rows(self) -> None:
        """In place of `save`. Rows go in order, which is far quicker."""
        changes = [*(change for (change,) in self._saved_changes()), *self._changes]
        added = (own[at : at + CLAIM_BYTES] for own in changes for at in range(1, len(own), CLAIM_BYTES))
        claims = sorted(claim for claim in added if self._recent.get(claim) == claim)
        self._recent, self._changes, self._saved, self.recent_count = new_claims(), [], 0, 0
        self.save()
        self._mark(claims)
        self._state.stage("DELETE FROM claims WHERE key = ?", [(self._name + _RECENT,)])
        self._state.stage_lazily(
            _INSERT, lambda: ((self._name, own[:DIGEST_BYTES], own[DIGEST_BYTES:]) for own in claims)
        )
        self._has_rows = True

    def _saved_changes(self) -> Iterator[tuple[bytes]]:
        return self._state.query(
            "SELECT claim FROM claims WHERE key = ? ORDER BY digest", self._name + _RECENT
        )

    def _apply(self, kind: bytes, claims: bytes) -> list[int]:
        self.recent_count += len(claims) // CLAIM_BYTES
        if kind == _ADDED:
            return list(self._recent.add_free(claims))
        for row in range(len(claims) // CLAIM_BYTES):
            self._recent.remove(claim_at(claims, row))
        return []

    def _mark(self, claims: Iterable[bytes]) -> bytearray:
        if self._filter is None:
            self._filter = bytearray(1 << _FILTER_BITS - 3)
            self._mark(
                own for (own,) in self._state.query("SELECT digest FROM claims WHERE key = ?", self._name)
            )
        bits = self._filter
        for claim in claims:
            start = int.from_bytes(claim[:4], sys.byteorder) >> 32 - _FILTER_BITS
            bits[start >> 3] |= 1 << (start & 7)
        return bits

    def _may_have_rows(self, claims: bytes) -> Iterable[int]:
        """Making the filter takes a pass over all rows, so it waits until many keys have come."""
        if not self._has_rows or (self._filter is None and self.recent_count < _MOST_RECENT // 16):
            return range(len(claims) // CLAIM_BYTES * self._has_rows)
        bits, shift = self._mark(()), 32 - _FILTER_BITS
        starts = array("I", claims)[:: CLAIM_BYTES // 4]
        return compress(count(), [bits[start >> shift + 3] >> (start >> shift & 7) & 1 for start in starts])


class ClaimStore:
    """After `save`, the state must be committed before a key is looked at again."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._by_name: dict[str, _StoredClaims] = {}

    def keys(self, table: str, key_columns: Sequence[Sequence[str]]) -> KeySet:
        if key_columns:
            self._state.set("has_keys", True)
        return KeySet(list(map(self._claims, key_names(table, key_columns))))

    def release(self, held: Iterable[tuple[str, bytes]]) -> None:
        """Takes the name and digest of each."""
        for name, digest in held:
            self._claims(name).remove(digest)

    def save(self) -> None:
        is_full = sum(own.recent_count for own in self._by_name.values()) > _MOST_RECENT
        largest = max(self._by_name.values(), key=lambda own: own.recent_count) if is_full else None
        for claims in self._by_name.values():
            (claims.move_to_rows if claims is largest else claims.save)()

    def _claims(self, name: str) -> _StoredClaims:
        if name not in self._by_name:
            self._by_name[name] = _StoredClaims(self._state, name)
        return self._by_name[name]


def key_names(table: str, key_columns: Sequence[Sequence[str]]) -> list[str]:
    """What the state calls each key of a table."""
    return [msgspec.json.encode([table, *columns]).decode() for columns in key_columns]
