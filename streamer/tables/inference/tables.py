"""Gathers the profiles of a table's files, and proposes its fields from them."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from streamer.errors import StreamerError
from streamer.tables.checking.values import Field
from streamer.tables.encoding.mending import REJECT_COLUMNS
from streamer.tables.inference.profiles import Profile
from streamer.tables.inference.proposals import ColumnFacts, FieldJson, Proposal, as_text, propose, propose_as
from streamer.tables.inference.settling import Habits, Hints, Settled, settle
from streamer.tables.inference.wanted import Wanted
from streamer.tables.schemas.columns import Column
from streamer.tables.schemas.naming import match
from streamer.tables.schemas.schema import Schema, read_schema

log = logging.getLogger(__name__)


@dataclass
class _AlikeFiles:
    """Files of one table that have the same separator, and whose columns fit the same spellings."""

    separator: str
    is_sheet: bool
    columns: dict[str, Profile]  # merged, by name
    sources: list[str]


def _likeness(column: Profile) -> Hashable:
    """Gives all that `settle` looks at in a profile."""
    numbers = column.numbers and (frozenset(column.numbers.sizes), column.numbers.may_be_lists)
    return column.has_values, frozenset(column.spellings), numbers


class InferredTable(NamedTuple):
    name: str
    columns: list[ColumnFacts]
    proposals: list[Proposal]  # one for each of `columns`
    sources: list[list[str]]  # the names of the sources that each of a proposal's `spellings` is for
    # For each column that the stored table has, the type that its values alone would have given it.
    overruled: list[tuple[str, Column]]

    @property
    def types(self) -> dict[str, str]:
        """Names each column's type as --type does."""
        fields = [proposal.shared for proposal in self.proposals]
        return {field["name"]: field.get("storage", {}).get("type", field["type"]) for field in fields}

    def fields_for_all_files(self) -> list[FieldJson]:
        """Gives the fields as one Table Schema can have them. A column that its files spell differently is text."""
        note = "Its files spell it in different ways, which only --infer can follow."
        return [
            proposal.for_file(0) if proposal.is_spelled_alike else as_text(column, note).shared
            for column, proposal in zip(self.columns, self.proposals, strict=True)
        ]

    def schema(self, file_index: int = 0) -> Schema:
        """Gives the schema by which to read the sources at an index of `sources`."""
        fields = [proposal.for_file(file_index) for proposal in self.proposals]
        # "superset" lets a source lack some of the fields, which other sources of its table have.
        schema = read_schema({"fields": fields, "fieldsMatch": "superset"})
        guarded = [
            replace(field, refuses_codes=proposal.refuses_codes)
            for field, proposal in zip(schema.fields, self.proposals, strict=True)
        ]
        return schema._replace(fields=tuple(guarded))

    def own_fields(self) -> dict[str, dict[str, Field]]:
        """Gives, by source and then by column, the fields of each source that `schema()` would misread."""
        fields_by_source: dict[str, dict[str, Field]] = {}
        for index, sources in enumerate(self.sources):
            if any(proposal.for_file(index) != proposal.for_file(0) for proposal in self.proposals):
                fields = {field.name: field for field in self.schema(index).fields}
                fields_by_source |= dict.fromkeys(sources, fields)
        return fields_by_source


def log_descriptions(table: str, fields: Sequence[FieldJson]) -> None:
    for proposed in fields:
        notes = [proposed["description"]] if proposed.get("description") else []
        if null_words := [word for word in proposed.get("missingValues", ()) if word]:
            notes.append(f"It has {' and '.join(null_words)} for null.")
        if notes:
            outcome = "stays text" if proposed["type"] == "string" else f"is read as {proposed['type']}"
            log.info('column "%s" of %s %s. %s', proposed["name"], table, outcome, " ".join(notes))


@dataclass
class TableProfiles:
    """Collects what is known of one table's columns. For each file, call `add_columns` and later `add_file`."""

    name: str
    names: list[str] = field(
        default_factory=list
    )  # of its columns, each spelled as in the first file that has it
    wanted: dict[str, Wanted] = field(default_factory=dict)  # the types that some columns must have
    # For each column that is text in some file, the note on what kept it from a type, or else an empty string.
    near_misses: dict[str, str] = field(default_factory=dict)
    _files: dict[Hashable, _AlikeFiles] = field(default_factory=dict)

    def add_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Notes a file's columns, and returns the position of each in the file, by the table's name for it."""
        positions = {}
        for position, (name, known) in enumerate(zip(header, match(header, self.names), strict=True)):
            if known is not None:
                positions[self.names[known]] = position
            elif (
                name not in REJECT_COLUMNS
            ):  # A rejects file adds those to each row. They are no part of the table.
                positions[name] = position
                self.names.append(name)
        return positions

    def add_file(self, source: str, separator: str, is_sheet: bool, columns: dict[str, Profile]) -> None:
        likeness = separator, is_sheet, tuple(columns), tuple(map(_likeness, columns.values()))
        alike = self._files.get(likeness)
        if alike:
            alike.columns = {name: alike.columns[name].merge(column) for name, column in columns.items()}
            alike.sources.append(source)
        elif columns:
            self._files[likeness] = _AlikeFiles(separator, is_sheet, columns, [source])

    def infer(self, hints: Hints, habits: Habits, may_be_infinite: bool) -> InferredTable:
        """Proposes the table's fields, and teaches `habits` what its files show.

        Raises StreamerError if a column that must have a type can be read in two ways.
        """
        groups = list(self._files.values())
        for files in groups:
            habits.learn(self.name, files.separator, files.columns)
        settled = [
            settle(self.name, files.separator, files.columns, hints._replace(is_sheet=files.is_sheet), habits)
            for files in groups
        ]
        has_only_commas = all(files.separator == "," for files in groups)

        inferred = InferredTable(self.name, [], [], [files.sources for files in groups], overruled=[])
        for name in self.names:
            in_files = [columns.get(name, Settled(Profile())) for columns in settled]
            column = ColumnFacts(
                name, in_files, has_only_commas, may_be_infinite, self.near_misses.get(name, "")
            )
            proposal = propose(column)
            if wanted := self.wanted.get(name):
                if wanted.column and column.whole.has_values:
                    inferred.overruled.append((proposal.shared["type"], wanted.column))
                try:
                    proposal = propose_as(column, wanted)
                except StreamerError as error:
                    doubtful = next(files for files, file in zip(groups, in_files, strict=True) if file.doubt)
                    raise StreamerError(f"{doubtful.sources[0]}: {error}") from None
            inferred.columns.append(column)
            inferred.proposals.append(proposal)
        return inferred
