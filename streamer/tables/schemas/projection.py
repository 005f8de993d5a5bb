"""Applies --drop, --select and --set: which of a file's columns are loaded, and which are added.

A *constant* is the value of a column that --set adds. Its column stands after all of the file's own.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from streamer.errors import UsageError
from streamer.tables.checking.values import Field
from streamer.tables.schemas.naming import listed, match
from streamer.tables.schemas.schema import Schema

# In a constant, these Unicode noncharacters stand for the time at which its rows are parsed.
PARSING_TIME = "\ufdd1\ufdef\ufdd1"
_PLACEHOLDER = re.compile(r"\{\{(?P<escaped>\w+)\}\}|\{(?P<name>[A-Za-z_]+)\}")


def time_now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def filled_in(template: str, file: str, now: str) -> str:
    """Replaces {file} and {now} in a text of --set. Raises UsageError for any other word in braces."""

    def value_of(placeholder: re.Match[str]) -> str:
        if placeholder["escaped"]:
            return "{" + placeholder["escaped"] + "}"
        if placeholder["name"] not in ("file", "now"):
            raise UsageError(
                f"--set knows {{file}} and {{now}}; for the text {placeholder[0]}, write {{{placeholder[0]}}}"
            )
        return file if placeholder["name"] == "file" else now

    return _PLACEHOLDER.sub(value_of, template)


class Projection(NamedTuple):
    dropped: Sequence[str]
    selected: Sequence[str]  # If there are any, all others are left out.
    templates: Mapping[str, str]  # the text of --set for each added column, by its name

    @property
    def leaves_out(self) -> bool:
        return bool(self.dropped or self.selected)

    @property
    def timed_columns(self) -> list[str]:
        """Lists the added columns that differ from one load to the next."""
        return [
            name
            for name, text in self.templates.items()
            if filled_in(text, "", "") != filled_in(text, "", "-")
        ]

    def constants(self, file: str, now: str) -> tuple[str, ...]:
        return tuple(filled_in(template, file, now) for template in self.templates.values())

    def columns(self, header: Sequence[str], first: int = 0) -> dict[str, int]:
        """Returns the position of each column that is loaded, by its name. Those before `first` are never loaded."""
        names = header[first:]
        positions = {names[index]: first + index for index in self._kept(names)}
        if not self.templates:
            return positions
        added = list(self.templates)
        for name, clash in zip(added, match(added, list(positions)), strict=True):
            if clash is not None:
                raise UsageError(
                    f'--set would add "{name}", which it has already; --drop takes that one away'
                )
        return positions | {name: len(header) + index for index, name in enumerate(added)}

    def unmatched(self, header: Sequence[str]) -> set[str]:
        """Returns those of the columns to drop or select that a header lacks."""
        named = list(dict.fromkeys([*self.dropped, *self.selected]))
        lacking = {
            name for name, position in zip(named, match(named, header), strict=True) if position is None
        }
        return lacking - {name for name in self.selected if name in self.templates}

    def of_file(self, names: Sequence[str]) -> list[str]:
        """Takes the added columns out of a table's, which leaves those to expect in a file."""
        added = match(list(self.templates), names) if self.templates else ()
        return [name for position, name in enumerate(names) if position not in added]

    def schema(self, schema: Schema) -> Schema:
        """Cuts a user's schema down to the columns that are loaded, and adds text fields for new constants."""
        if not (self.leaves_out or self.templates):
            return schema
        names = [field.name for field in schema.fields]
        described = match(list(self.templates), names)
        fields = [schema.fields[position] for position in self._kept(names) if position not in described]
        for name, position in zip(self.templates, described, strict=True):
            fields.append(Field(name) if position is None else schema.fields[position])
        kept = {field.name for field in fields}
        if lost := [name for name in schema.primary_key if name not in kept]:
            raise UsageError(f"the schema's primary key needs {listed(lost)}, which is left out")
        return schema._replace(
            fields=tuple(fields),
            unique_keys=tuple(filter(kept.issuperset, schema.unique_keys)),
            foreign_keys=tuple(key for key in schema.foreign_keys if kept.issuperset(key.fields)),
        )

    def _kept(self, names: Sequence[str]) -> Sequence[int]:
        """Returns the positions of those names that are not left out, in the order of --select if that is given."""
        if not self.leaves_out:
            return range(len(names))
        chosen = match(self.selected, names) if self.selected else range(len(names))
        dropped = match(self.dropped, names)
        kept = [position for position in chosen if position is not None and position not in dropped]
        if not (kept or self.templates):
            raise UsageError(f"--select and --drop leave none of the columns {listed(names)}")
        return kept
