"""Answers the page's questions about what a run has stored.

The *page* is the dashboard in the browser, but "a page of" rows or traces is one screenful of them. A *run* is a job
that is running or has ended, or an output that was only opened.

Each function in QUESTIONS is served at /api/runs/ID/NAME, by its name. It blocks, and reads the output as it is now.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import msgspec

from streamer.errors import NotFoundError, UsageError
from streamer.job import TracesJob
from streamer.outputs.trace_tables import FIRST_TIME, LAST_TIME
from streamer.results.answers import compare_at, find_trace, select, slowest_calls, summarise
from streamer.results.blocks import OutputFile
from streamer.results.filters import Filters
from streamer.results.heads import TraceQuery, head_of
from streamer.results.logs import BuiltTraces
from streamer.results.output import Output
from streamer.results.waterfall import length_of, steps_of
from streamer.web.run import NothingStoredError, PageRun

PAGE_ROWS = 50
PAGE_STEPS = 20_000  # of a waterfall
_SLOW_CALLS = 20
_TEXT_FILTERS = ("since", "until", "service", "name", "slower", "grep", "where", "timezone")
_VALUE_CHARACTERS = 1000
_MESSAGE_CHARACTERS = 20_000
Query = Mapping[str, str]  # the parameters in a request's URL


def contents(run: PageRun, query: Query) -> Any:
    """Tells whether the output has traces, by which the page chooses its first view of it."""
    with closing(run.open_output()) as output:
        return {"has_traces": output.has_traces() or bool(_otlp_files(output))}


def tables(run: PageRun, query: Query) -> Any:
    """Lists the run's tables, each with its number of rows."""
    with closing(run.open_output()) as output:
        return {"tables": [(name, output.rows(name).total) for name in run.tables_of(output)]}


def rows(run: PageRun, query: Query) -> Any:
    """Returns a page of the table that is asked for, or else of the first that has rows, or else of the last."""
    with closing(run.open_output()) as output:
        names = run.tables_of(output)
        if not names:
            has_traces = output.has_traces()
            raise NothingStoredError("This output holds traces, and no rows." if has_traces else "No rows.")
        table = query.get("table", "")
        if table not in names:
            table = next((name for name in names[:-1] if output.rows(name).total), names[-1])
        page = output.rows(table, _search(query), _offset(query), PAGE_ROWS)
    shown = [[_shortened(value, _VALUE_CHARACTERS) if value else value for value in row] for row in page.rows]
    return {"table": table, "names": page.names, "rows": shown, "total": page.total, "offset": _offset(query)}


def rejects(run: PageRun, query: Query) -> Any:
    """Returns a page of the run's rejects."""
    stored = run.open_rejects()
    page = stored.page(query.get("reason", ""), _search(query), _offset(query), PAGE_ROWS)
    for reject in page.rejects:
        reject.text = _shortened(reject.text, _VALUE_CHARACTERS)
    about_file = {"file": stored.file.name, "is_csv": stored.is_csv, "are_earlier": run.has_earlier_rejects()}
    return page._asdict() | about_file | {"offset": _offset(query)}


def rejects_download(run: PageRun, query: Query) -> tuple[str, Iterator[bytes]]:
    """Gives a name and the content for a download: a CSV file as it is, or else the matching rejects as JSON Lines."""
    stored = run.open_rejects()
    if stored.is_csv:
        return "rejects.csv.gz" if stored.is_gzip else "rejects.csv", stored.stored_bytes()
    return "rejects.jsonl", stored.lines(query.get("reason", ""), _search(query))


def traces(run: PageRun, query: Query) -> Any:
    """Returns a page of traces.

    Its `places` are the cursors of its first and last trace, each as "SORT_VALUE ID". The browser sends one back as
    `before` or `after` to turn the page (keyset pagination).
    """
    with _open_traces(run) as output:
        wanted = _trace_query(query, output)
        page = output.traces(wanted)
    first_and_last = (*page.heads[:1], *page.heads[-1:])
    places = [f"{wanted.key_of(head)[0]} {head.id}" for head in first_and_last]
    return page._asdict() | {"places": places}


def _filters(query: Query) -> Filters:
    """Reads the filters of `streamer find` from a query."""
    given: dict[str, Any] = {
        name: query[name].strip() for name in _TEXT_FILTERS if query.get(name, "").strip()
    }
    return Filters.take_from(given | {"errors": bool(query.get("errors"))})


def _trace_query(query: Query, output: Output) -> TraceQuery:
    place = query.get("before") or query.get("after") or ""
    sort_value, _, trace_id = place.partition(" ")
    if sort_value and not FIRST_TIME <= int(sort_value) <= LAST_TIME:  # No database could compare it.
        raise UsageError("a time is out of range")
    filters = _filters(query)
    return TraceQuery(
        order="slowest" if query.get("order") == "slowest" else "recent",
        search=filters.grep or "",  # This is quicker than --grep, since it decodes no tree.
        selection=select([output], msgspec.structs.replace(filters, grep=None)),
        neighbour=(int(sort_value), trace_id) if sort_value else None,
        is_before=bool(query.get("before")),
        size=PAGE_ROWS,
    )


def trace(run: PageRun, query: Query) -> Any:
    """Returns a page of the rows of one trace's waterfall. `whole` is the trace's length in microseconds."""
    with _open_traces(run) as output:
        tree, _ = find_trace([output], query.get("id", ""))
    steps = steps_of(tree, folds=not query.get("unfolded"))
    offset = _offset(query)
    shown = [
        msgspec.structs.replace(
            step,
            text=_shortened(step.text, _MESSAGE_CHARACTERS),
            attributes=[_shortened(attribute, _VALUE_CHARACTERS) for attribute in step.attributes],
        )
        for step in steps[offset : offset + PAGE_STEPS]
    ]
    return {
        "head": head_of(tree),
        "orphans": tree.orphans,
        "steps": shown,
        "total": len(steps),
        "whole": length_of(steps),
    }


def summary(run: PageRun, query: Query) -> Any:
    """Summarises the output's traces by service, as `streamer summary` does."""
    with _open_traces(run) as output:
        return summarise([output], selection=select([output], _filters(query)))


def comparison(run: PageRun, query: Query) -> Any:
    """Ranks what has changed at a time, as `streamer compare --at` does."""
    with _open_traces(run) as output:
        return compare_at([output], _filters(query), query.get("at", "").strip())


def calls(run: PageRun, query: Query) -> Any:
    """Lists the slowest calls of the query's service."""
    filters = _filters(query)
    with _open_traces(run) as output:
        slowest = slowest_calls([output], filters.service or "", select([output], filters), _SLOW_CALLS)
    return {"calls": [call._asdict() for call in slowest]}


def identity(run: PageRun, query: Query) -> Any:
    """Returns the trace that a text is the id of, in any spelling, or None."""
    with _open_traces(run) as output:
        try:
            tree, _ = find_trace([output], query.get("id", "").strip())
        except NotFoundError:
            return {"head": None}
    return {"head": head_of(tree)}


@contextmanager
def _open_traces(run: PageRun) -> Iterator[Output]:
    """Opens the run's output for its traces, which are built first if it is OTLP.

    Raises NothingStoredError if it has none.
    """
    # An opened output may hold anything.
    may_have_traces = run.record.is_traces or run.record.state == "opened"
    if not may_have_traces:
        raise NothingStoredError("This run writes rows, and no traces.")
    with closing(run.open_output()) as output:
        if output.has_traces():
            yield output
        elif otlp := _otlp_files(output):
            yield BuiltTraces(TracesJob(input=tuple(otlp), workers=0))
        else:
            raise NothingStoredError("No traces yet." if run.is_running else "This output holds no traces.")


def _otlp_files(output: Output) -> list[str]:
    return [path for path in output.paths() if OutputFile.local(path).head().startswith(b'{"resourceSpans"')]


def _search(query: Query) -> str:
    return query.get("search", "").strip()


def _offset(query: Query) -> int:
    return min(max(0, int(query.get("offset") or 0)), 2**62)  # The cap keeps SQL's OFFSET within 64 bits.


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


QUESTIONS = contents, tables, rows, rejects, traces, trace, identity, summary, comparison, calls
