"""Opens the paths and URLs that the user names as outputs to read."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from streamer.errors import StreamerError, UsageError
from streamer.names import has_wildcards, is_rejects_name, is_url, is_web_url, scheme_of
from streamer.results.files import Allow, FileOutput
from streamer.results.output import Output
from streamer.stores.local import LocalStore
from streamer.stores.store import RemoteStore, is_remote, remote_store

_SQLITE_MAGIC = b"SQLite format 3\0"


def allow_all(path: str) -> None:
    """Forbids no path, as the default `Allow`."""


def open_output(
    location: str, prefix: str | None = None, allow: Allow = allow_all, table: str | None = None
) -> Output | None:
    """Opens a file, a folder or a database for reading. A file's content tells its type.

    It returns None for what cannot be read back: a pipe, a web address, or a path with nothing there. `prefix` is the
    job's --table-prefix, if known, and `table` names the table of a lone file. `allow` is called with each path before
    it is read, and raises to forbid it.
    """
    if is_remote(location):
        return _open_in_bucket(remote_store(location), location, prefix, table)
    if is_web_url(location):
        return None
    if is_url(location):
        return _open_database(location, scheme_of(location), prefix)
    allow(location)
    store = LocalStore()
    is_folder = store.is_folder(location)
    file = store.open(location)
    if location == "-" or not (file or is_folder):
        return None
    if file and file.read(0, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
        return _open_database(location, scheme_or_suffix=".db", prefix=prefix)
    return FileOutput(store, location, is_folder, prefix, allow, table)


def _open_in_bucket(store: RemoteStore, url: str, prefix: str | None, table: str | None) -> Output | None:
    is_file = store.facts(url) is not None
    if not (is_file or store.is_folder(url)):
        return None
    return FileOutput(store, url, is_folder=not is_file, prefix=prefix, allow=allow_all, table=table)


def _open_database(location: str, scheme_or_suffix: str, prefix: str | None) -> Output:
    from streamer import registry  # Imported late, since reading a file needs none of these.
    from streamer.job import TracesJob
    from streamer.results.database import DatabaseOutput

    if scheme_or_suffix not in registry.DESTINATIONS:
        raise UsageError(f"cannot read {scheme_or_suffix} URLs; the databases are mysql:// and postgresql://")
    destination_class = registry.load(registry.DESTINATIONS[scheme_or_suffix])
    # The job is never run. It only carries the location to the destination, which knows how to connect.
    return DatabaseOutput(destination_class(TracesJob(output=location)), prefix)


@contextmanager
def open_traces(
    inputs: Sequence[str], options: Mapping[str, Any], may_fork: bool = False
) -> Iterator[list[Output]]:
    """Opens the inputs of `show` or `summary` as outputs that have traces, and raises if none has any.

    An input that is a job's output is read in place. All others go through one traces job, which has these options.
    `may_fork` lets that job fork its workers. The command line sets it, and the API does not, since the caller's
    process may have threads.
    """
    with ExitStack() as cleanup:
        with_traces: list[Output] = []
        without_traces: list[Output] = []
        logs: list[str] = []
        is_one_of_several = len(inputs) > 1
        for given in inputs:
            outputs = _open_as_outputs(given, is_one_of_several, options.get("table_prefix"), cleanup)
            if outputs is None:
                logs.append(given)
            else:
                with_traces += [output for output in outputs if output.has_traces()]
                without_traces += [output for output in outputs if not output.has_traces()]
        # The prefix only chooses among stored tables.
        has_job_options = bool(options.keys() - {"table_prefix"})
        if logs or has_job_options:  # Making the job checks its options, even with no logs.
            from streamer.job import TracesJob

            job = TracesJob(**{**options, "input": logs, "table_prefix": ""})
        if logs:
            from streamer.results.logs import BuiltTraces

            with_traces.append(BuiltTraces(job, may_fork))
        if not with_traces:
            raise StreamerError(
                f"{without_traces[0].name} has no traces" if without_traces else "there is no input"
            )
        for output in with_traces:
            output.temp_dir = options.get("temp_dir")
        yield with_traces


def _open_as_outputs(
    given: str, is_one_of_several: bool, prefix: str | None, cleanup: ExitStack
) -> list[Output] | None:
    """Opens all that a path, URL or glob names, until `cleanup` ends.

    It returns None if the input must be read as logs instead. That is so if it names nothing, or if anything that
    it names is not an output or could be a log.
    """
    paths = _paths_named_by(given)
    if not paths:
        return None
    if is_one_of_several or len(paths) > 1:
        # A glob, ours or the shell's, also finds what lies beside an output.
        paths = [path for path in paths if not (is_rejects_name(path) or path.endswith("/manifest.json"))]
    outputs = []
    for path in paths:
        output = open_output(path, prefix)
        if output is None:
            return None
        cleanup.callback(output.close)
        if not output.has_traces() and output.may_be_log:
            return None
        outputs.append(output)
    return outputs


def _paths_named_by(given: str) -> list[str]:
    """Lists what a glob names, on disk or in a bucket. Anything else names only itself."""
    if not has_wildcards(given) or os.path.lexists(given):
        return [given]
    if is_remote(given):
        from streamer.sources.buckets import find_objects

        # Hidden objects are left out, as a glob on disk leaves out hidden files.
        return [stored.url for stored in find_objects(remote_store(given), given) if "/." not in stored.url]
    return [given] if is_url(given) else sorted(glob.glob(given, recursive=True))
