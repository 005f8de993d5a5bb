"""What a verification has found, and its wording."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from streamer.names import counted, shortened

Values = dict[str, str | None]  # by column
DifferenceKind = Literal["missing", "extra", "different"]
_SHOWN_CHARACTERS = 60
_SHOWN_COLUMNS = 8


class Difference(msgspec.Struct, omit_defaults=True):
    """One row that only the input has, that only the output has, or that they have with different values."""

    kind: DifferenceKind
    table: str
    source: str | None = None  # These two are None for an extra row.
    line: int | None = None
    key: Values | None = None
    # The whole row or, if it is different, just the columns that differ:
    expected: Values | None = None
    stored: Values | None = None


class TableVerification(msgspec.Struct):
    key: list[str]  # the columns by which rows were paired; with none they were compared as a multiset
    expected: int = 0  # valid rows in the input
    stored: int = 0
    missing: int = 0
    extra: int = 0
    different: int = 0


class Verification(msgspec.Struct):
    """The result of `verify`. Its counts are for all tables, and `differences` has only the first few."""

    missing: int = 0
    extra: int = 0
    different: int = 0
    rejected: int = 0  # rows of the input that are not valid, and so were not looked for
    tables: dict[str, TableVerification] = {}
    differences: list[Difference] = []
    ignored_columns: dict[str, list[str]] = {}  # by input, those that were not compared

    @property
    def is_whole(self) -> bool:
        return not (self.missing or self.extra or self.different)


def described(verification: Verification, is_brief: bool = False) -> Iterator[str]:
    """Yields a line for each listed difference, and then the summary. A brief one omits the tables that are whole."""
    yield from map(_describe, verification.differences)
    total = verification.missing + verification.extra + verification.different
    if unlisted := total - len(verification.differences):
        yield f"and {unlisted:,} more; see --limit"
    for name, table in verification.tables.items():
        method = f"by {', '.join(table.key)}" if table.key else "with no key"
        counts = {"missing": table.missing, "extra": table.extra, "different": table.different}
        if is_brief and not any(counts.values()):
            continue
        outcome = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "all the same"
        yield f"{name}: {counted(table.expected, 'valid row')} and {table.stored:,} stored, {method}: {outcome}"
    for source, columns in verification.ignored_columns.items():
        yield f"{source} has columns that the schema leaves out: {', '.join(columns)}"
    if verification.rejected:
        yield f"not looked for: {counted(verification.rejected, 'rejected row')} of the input; see --rejects"


def _describe(difference: Difference) -> str:
    where = f"{difference.source}:{difference.line}: " if difference.source else ""
    if difference.kind == "missing":
        return f"{where}missing from {difference.table}: {_listed(difference.key or difference.expected)}"
    if difference.kind == "extra":
        return f"extra in {difference.table}: {_listed(difference.key or difference.stored)}"
    expected, stored = difference.expected or {}, difference.stored or {}
    changes = "; ".join(
        f"{name} is {_shown(stored[name])}, not {_shown(expected[name])}" for name in expected
    )
    return f"{where}different in {difference.table}, {_listed(difference.key)}: {changes}"


def _listed(values: Values | None) -> str:
    pairs = [f"{name}={_shown(value)}" for name, value in (values or {}).items()]
    return " ".join(pairs[:_SHOWN_COLUMNS]) + (" …" if len(pairs) > _SHOWN_COLUMNS else "")


def _shown(value: str | None) -> str:
    return msgspec.json.encode(value and shortened(value, _SHOWN_CHARACTERS)).decode()
