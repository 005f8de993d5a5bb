"""Reads back an output that is a file or a folder, by working out which files make each table.

A table is either one whole file, or *pieces*: the segments that a daemon writes (000000001.jsonl), or the parts that
a cluster does (part-00000.parquet). A *tree* is the line of JSON that a trace is written as. A *foreign* file is one
whose name no job would have written, such as app.log. A folder's *manifest* lists the files that a job has published
there. Where several tables share one file, each row starts with a "_table" key, which names its *inner table*.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain

from streamer import registry
from streamer.errors import StreamerError
from streamer.names import display_name, without_codec_suffix
from streamer.outputs.paths import PART_NAME, SEGMENT_NAME
from streamer.results.blocks import Block, OutputFile, reading_lines
from streamer.results.output import TRACES, Output, RowPage, page_of
from streamer.results.readers import JSON_LINES, FileReader, reader_of, type_of
from streamer.stores.store import Names, Store

_is_piece_stem = re.compile(f"{SEGMENT_NAME}|{PART_NAME}").fullmatch
Allow = Callable[[str], None]  # raises for a path that may not be read


class FileOutput(Output):
    """An output that is a file or a folder.

    If it is a single file, `table` is the name of its table. That defaults to the file's name without its suffixes.
    `prefix` is the job's --table-prefix, or None if that is not known.
    """

    def __init__(
        self,
        store: Store,
        path: str,
        is_folder: bool,
        prefix: str | None,
        allow: Allow,
        table: str | None = None,
    ) -> None:
        super().__init__(display_name(path), prefix)
        self._store = store
        self._path = path
        self._allow = allow
        self._is_folder = is_folder
        file_name = os.path.basename(path)
        self._lone_table = table or _stem(file_name) or file_name
        self._has_foreign_files = False  # `_files_in_folder` sets this.

    @property
    def may_be_log(self) -> bool:  # type: ignore[override]
        return self._is_folder or all(type_of(file) == JSON_LINES for file in self._opened([self._path]))

    def paths(self) -> list[str]:
        paths = [path for path in chain.from_iterable(self._files.values()) if os.path.isfile(path)]
        for path in paths:
            self._allow(path)
        return paths

    def tables(self) -> list[str]:
        if not self._is_folder:
            for reader in self._readers([self._path]):
                if inner_tables := reader.inner_tables():
                    return inner_tables
        return [table for table, paths in self._files.items() if not self._holds_only_trees(paths)]

    def rows(self, table: str, search: str = "", offset: int = 0, size: int = 0) -> RowPage:
        inner_table = None
        if self._is_folder:
            paths = self._files.get(table, [])
        else:
            paths = [self._path]
            if any(file.head().startswith(b'{"_table":') for file in self._opened(paths)):
                inner_table = table
        batches = (batch for reader in self._readers(paths) for batch in reader.batches(search, inner_table))
        with reading_lines(self.name):
            rows, total = page_of(batches, offset, size)
        names = list(dict.fromkeys(name for row in rows for name in row))
        return RowPage(names, [list(map(row.get, names)) for row in rows], total)

    def files(self, table: str) -> Iterator[OutputFile]:
        """Opens the files that have a table's rows. A single file counts as having every table's."""
        return self._opened(self._files.get(table, []) if self._is_folder else [self._path])

    def has_traces(self) -> bool:
        return bool(self._trace_files)

    def trees(self, size: int) -> Iterator[Block]:
        return (block for reader in self._readers(self._trace_files) for block in reader.trees(size))

    def find(self, id: str) -> list[bytes]:
        return [line for reader in self._readers(self._trace_files) for line in reader.find(id)]

    @cached_property
    def _trace_files(self) -> list[str]:
        """The files to read traces from.

        In a folder, they are those of a table whose name ends in "traces". Files of trees with other names count only
        if the folder holds nothing else. A folder with out.jsonl and app.log therefore has no traces, and is read as
        logs, since out.jsonl was probably made from app.log.
        """
        files = self._files

        def has_traces(table: str) -> bool:
            # A table's files are all alike, so the last one tells.
            return any(reader.has_traces() for reader in self._readers(files[table][-1:]))

        named_as_traces = [table for table in files if table.endswith(TRACES) and has_traces(table)]
        if self._is_folder and named_as_traces:
            # A lone table of the plain name is taken whatever the prefix, since loose pieces get that name.
            chosen = TRACES if named_as_traces == [TRACES] else self._choose_trace_table(named_as_traces)
            return files[chosen] if chosen else []
        if self._has_foreign_files or not all(map(has_traces, files)):
            return []
        return list(chain.from_iterable(files.values()))

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        """The paths of each table's files. If the folder's manifest lists a table, only the listed files count."""
        if not self._is_folder:
            return {self._lone_table: [self._path]}
        files = self._files_in_manifest()
        listed_tables = set(files)
        for table, paths in self._files_in_folder():
            if paths and table not in listed_tables:
                files.setdefault(table, []).extend(paths)
        return {table: self._without_superseded(paths) for table, paths in files.items()}

    def _files_in_manifest(self) -> dict[str, list[str]]:
        from streamer.outputs.files.manifest import MANIFEST, read_manifest

        self._allow(os.path.join(self._path, MANIFEST))
        manifest = read_manifest(self._store, self._path)
        if not manifest:
            return {}
        names_in = cache(lambda folder: set(self._store.names(folder).files))
        files: dict[str, list[str]] = {}
        for part in manifest.parts:
            path = os.path.join(self._path, part.path)
            folder, name = os.path.split(path)
            if name not in names_in(folder):
                raise StreamerError(f"{display_name(path)} is in the manifest, and is missing")
            files.setdefault(part.table, []).append(path)
        return files

    def _files_in_folder(self) -> Iterator[tuple[str, list[str]]]:
        """Yields the table and the files of each entry in the folder, and notes whether any file is foreign."""
        from streamer.outputs.files.manifest import MANIFEST

        names = self._store.names(self._path)
        folders = set(names.folders)
        for name in _visible(names):
            path = os.path.join(self._path, name)
            if name in folders:
                self._allow(path)
                inner_names = _visible(self._store.names(path))
                pieces = [
                    os.path.join(path, inner_name) for inner_name in inner_names if _is_piece(inner_name)
                ]
                if len(pieces) < len(inner_names):
                    self._has_foreign_files = True
                yield name, pieces
            elif stem := _stem(name):
                # Pieces of rows lie in their table's subfolder, so those that lie loose here are traces.
                table = TRACES if _is_piece_stem(stem) else stem
                yield table, [path]
            elif name != MANIFEST:
                self._has_foreign_files = True

    def _without_superseded(self, paths: list[str]) -> list[str]:
        """Drops all but the newest of a table's whole files.

        There are several if runs with different --to have left, say, both people.jsonl and people.parquet.
        """
        whole_files = [path for path in paths if not _is_piece(path)]
        if len(whole_files) < 2:
            return paths
        times = {path: facts.modified for path in whole_files if (facts := self._store.facts(path))}
        superseded = sorted(times, key=times.__getitem__)[:-1]
        return [path for path in paths if path not in superseded]

    def _holds_only_trees(self, paths: list[str]) -> bool:
        """Tells whether a table is JSON trees, which cannot be shown as rows."""
        return any(
            type_of(file) == JSON_LINES and reader_of(file).has_traces() for file in self._opened(paths[-1:])
        )

    def _readers(self, paths: list[str]) -> Iterator[FileReader]:
        return map(reader_of, self._opened(paths))

    def _opened(self, paths: list[str]) -> Iterator[OutputFile]:
        """Opens each file that is still there. A segment may have been taken by its consumer since it was listed."""
        for path in paths:
            self._allow(path)
            if stored := self._store.open(path):
                yield OutputFile(display_name(path), stored)


def _is_piece(path: str) -> bool:
    return bool(_is_piece_stem(_stem(os.path.basename(path)) or ""))


def _visible(names: Names) -> list[str]:
    """Lists a folder's entries in order, without hidden ones and rejects."""
    return sorted(name for name in chain(*names) if not (name.startswith(".") or ".rejects." in name))


def _stem(name: str) -> str | None:
    """Returns a file's name without its suffixes, or None unless it is of a type that can be read back."""
    stem, _, suffix = without_codec_suffix(name).rpartition(".")
    return stem if suffix.lower() in registry.FILE_READERS else None
