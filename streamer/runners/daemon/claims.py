"""The keys that a followed table's rows hold, in the state."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from streamer.runners.daemon.state import State
from streamer.tables.keys import CLAIM_BYTES, DIGEST_BYTES, NO_KEY, KeySet


class _StoredClaims:
    """One key's claims. Changes are held here until they are saved, with None for a key that is given up."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        self._changes: dict[bytes, bytes | None] = {}

    def get(self, claim: bytes) -> bytes | None:
        if (digest := claim[:DIGEST_BYTES]) in self._changes:
            return self._changes[digest]
        rows = self._state.query("SELECT claim FROM claims WHERE key = ? AND digest = ?", self._name, digest)
        return next((digest + rest for (rest,) in rows), None)

    def add_free(self, claims: bytes) -> Iterator[int]:
        for index, at in enumerate(range(0, len(claims), CLAIM_BYTES)):
            if self.get(claim := claims[at : at + CLAIM_BYTES]):
                yield index
            elif claim[:DIGEST_BYTES] != NO_KEY:
                self._changes[claim[:DIGEST_BYTES]] = claim

    def remove(self, claim: bytes) -> None:
        self._changes[claim[:DIGEST_BYTES]] = None

    def save(self) -> None:
        name, changes, self._changes = self._name, self._changes.items(), {}
        held = ((name, digest, claim[DIGEST_BYTES:]) for digest, claim in changes if claim)
        self._state.stage("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", held)
        freed = ((name, digest) for digest, claim in changes if not claim)
        self._state.stage("DELETE FROM claims WHERE key = ? AND digest = ?", freed)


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
        for claims in self._by_name.values():
            claims.save()

    def _claims(self, name: str) -> _StoredClaims:
        if name not in self._by_name:
            self._by_name[name] = _StoredClaims(self._state, name)
        return self._by_name[name]


def key_names(table: str, key_columns: Sequence[Sequence[str]]) -> list[str]:
    """What the state calls each key of a table."""
    return [msgspec.json.encode([table, *columns]).decode() for columns in key_columns]
