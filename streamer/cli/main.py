"""Defines the commands, and the exit status of each way to end.

A command's docstring is its --help. Each imports what it needs only when it runs, so that starting is quick.
"""

import gc
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click

from streamer.cli.options import (
    ANSWERING,
    CLUSTER,
    DIALECT,
    EMIT,
    FILTERS,
    FOLLOWING,
    INPUT,
    LISTEN,
    LOGGING,
    OUTPUT,
    QUIET,
    REMOTE,
    ROOT,
    RUNNING,
    SPANS,
    TIMEZONE,
    VALIDATION,
    JobCommand,
    with_options,
)
from streamer.cli.terminal import printable, say
from streamer.errors import OutputClosedError, StreamerError, UsageError, shortage_message
from streamer.kernel import kernel_fault, kernel_in_use
from streamer.version import VERSION


class _Commands(click.Group):
    """Runs `traces` when the arguments name no command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_for_group = bool(args) and args[0] in (*self.commands, "-h", "--help", "--version")
        wants_help = not args and os.isatty(0)  # No argument is given, and nothing is piped in.
        if not is_for_group and not wants_help:
            args = ["traces", *args]
        return super().parse_args(ctx, args)


def _version_message() -> str:
    fault = kernel_fault()
    message = f"streamer %(version)s ({kernel_in_use()} kernel)"
    return f"{message}: {fault}" if fault else message


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(VERSION, message=_version_message())
def streamer() -> None:
    """Turn streams of lines into records you can trust.

    The default command is traces: see "streamer traces --help".

    \b
        streamer -i app.log -o traces.jsonl
        streamer summary traces.jsonl
        streamer show TRACE_ID traces.jsonl
        streamer csv -i people.csv --schema people.json -o people.db
    """


@streamer.command(cls=JobCommand)
@with_options(INPUT, SPANS, EMIT, OUTPUT, RUNNING, CLUSTER, FOLLOWING, LOGGING)
def traces(**options: Any) -> int:
    """Turn service logs into JSON call trees, one a line.

    Each file's format is found by itself: JSON, logfmt, text, OTLP, Zipkin or Jaeger, also from containers.
    """
    from streamer.cli.invocation import run_from_options
    from streamer.job import TracesJob

    return run_from_options(TracesJob, options)


@streamer.command(cls=JobCommand)
@with_options(INPUT, DIALECT, VALIDATION, OUTPUT, RUNNING, CLUSTER, FOLLOWING, LOGGING)
def csv(**options: Any) -> int:
    """Turn CSV files into validated rows, in JSON, Parquet, SQLite, MySQL or PostgreSQL."""
    from streamer.cli.invocation import run_from_options
    from streamer.job import CsvJob

    return run_from_options(CsvJob, options)


@streamer.command(cls=JobCommand)
@with_options(INPUT, DIALECT, RUNNING, LOGGING)
def schema(**options: Any) -> int:
    """Read CSV files whole, and print a Table Schema that loses nothing.

    For several tables it prints a Data Package, with the keys that their rows bear out.
    """
    from streamer.cli.invocation import run_from_options
    from streamer.job import SchemaJob

    return run_from_options(SchemaJob, options | {"rejects": os.devnull})


@streamer.command(cls=JobCommand)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
@click.option(
    "--limit", type=click.IntRange(0), default=100, metavar="N", help="How many rows to list. [default: 100]"
)
@with_options(INPUT, DIALECT, VALIDATION, OUTPUT, RUNNING, LOGGING)
def verify(as_json: bool, limit: int, **options: Any) -> int:
    """Compare the valid rows of CSV files with an output, and write nothing.

    Give it the options of the csv command that loaded them. It exits with 1 if rows are missing, extra or different.
    """
    from streamer.cli.invocation import verify_from_options

    return verify_from_options(options, as_json, limit)


@streamer.command(cls=JobCommand)
@click.argument("trace", metavar="ID")
@click.option("--all", "shows_all", is_flag=True, help="Draw every call, and fold none that are alike.")
@with_options(ANSWERING)
def show(trace: str, as_json: bool, shows_all: bool, **options: Any) -> None:
    """Draw one trace as a waterfall.

    An INPUT is logs, or an output of streamer's: a file, a folder, Parquet or a database.
    """
    from streamer.cli import answers

    answers.show(trace, as_json, not shows_all, options)


@streamer.command(cls=JobCommand)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="How many slow traces, failed traces, causes and names to list. [default: 10]",
)
@with_options(FILTERS, ANSWERING)
def summary(top: int, as_json: bool, **options: Any) -> None:
    """Tell which services are slow or failing, who calls whom, and which traces to look at.

    An INPUT is logs, or an output of streamer's: a file, a folder, Parquet or a database.
    """
    from streamer.cli import answers

    answers.summary(top, as_json, options)


@streamer.command(cls=JobCommand)
@click.option("--follow", "follows", is_flag=True, help="Print each new match, until stopped.")
@with_options(FILTERS, ANSWERING)
def find(as_json: bool, follows: bool, **options: Any) -> int:
    """List the traces that pass some filters, in the order of their starts.

    With --json it prints their trees. An INPUT is logs, or an output of streamer's.
    """
    from streamer.cli import answers

    return answers.find(as_json, follows, options)


@streamer.command(cls=JobCommand)
@click.option("--at", metavar="TIME", help="Compare the traces before this time with those from it on.")
@click.option(
    "--top", type=click.IntRange(0), default=10, metavar="N", help="How many changes to list. [default: 10]"
)
@with_options(FILTERS, ANSWERING)
def compare(at: str | None, top: int, as_json: bool, **options: Any) -> None:
    """Rank what has changed at a time, or between two inputs: BEFORE and AFTER.

    An INPUT is logs, or an output of streamer's: a file, a folder, Parquet or a database.
    """
    from streamer.cli import answers

    answers.compare(at, top, as_json, options)


@streamer.command(cls=JobCommand)
@with_options(INPUT, SPANS, [TIMEZONE, QUIET])
def explain(**options: Any) -> None:
    """Tell how each log is read, in a form to save, edit and give to --format.

    It shows a log's wrappers, its definition, an example of each role, and how many records have each.
    """
    from streamer.cli import answers

    answers.explain(options)


@streamer.command()
@click.argument("archive")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each member.")
@with_options(REMOTE)
def ls(archive: str, as_json: bool, **options: Any) -> None:
    """List the members of a ZIP or tar archive, on disk or at a URL."""
    import json

    from streamer.api.archive import Archive

    given = {name: value for name, value in options.items() if value is not None}
    members = Archive(archive, **given).members()
    try:
        for member in members:
            if as_json:
                click.echo(json.dumps(member._asdict(), separators=(",", ":")))
            else:
                sizes = f"{member.size:>15,} {member.compressed_size:>15,}"
                note = "  (encrypted)" if member.encrypted else ""
                click.echo(f"{sizes}  {member.modified}  {printable(member.name)}{note}")
    except BrokenPipeError:
        raise OutputClosedError from None


@streamer.command()
@click.argument("config", default="streamer.toml")
@click.option("--ui", is_flag=True, help="Serve the dashboard too.")
@with_options([LISTEN, ROOT], LOGGING)
def run(config: str, ui: bool, root: str, **options: Any) -> int:
    """Run the jobs of CONFIG, by default streamer.toml, in one process."""
    from streamer.cli.service import configure, serve

    jobs, process = configure(config, options)
    return serve(jobs, process, ui_root=root if ui else None)


@streamer.command()
@click.argument("locations", nargs=-1, metavar="[CONFIG] [OUTPUT]...")
@with_options([LISTEN, ROOT], LOGGING)
def ui(locations: tuple[str, ...], root: str, **options: Any) -> int:
    """Serve a page that starts jobs, and shows their records, rejects and traces.

    It also offers the jobs of CONFIG, and opens each OUTPUT that exists.
    """
    from streamer.cli.service import configure, serve_dashboard
    from streamer.config import is_config

    config = locations[0] if locations and is_config(locations[0]) else None
    outputs = locations[1:] if config else locations
    jobs, process = configure(config, options)
    return serve_dashboard(jobs, process, root, outputs)


def _run_command() -> int:
    """Runs the command, reports any failure, and returns the exit status."""
    try:
        # Outside its standalone mode, click returns what the command returns, and leaves errors to us.
        return int(streamer.main(prog_name="streamer", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else "streamer"
        say(f"error: {error.format_message()} (see {command} --help)")
        return 2
    except (click.Abort, KeyboardInterrupt):
        say("interrupted")
        return 130  # as if ended by SIGINT
    except OutputClosedError:
        return 141  # as if ended by SIGPIPE
    except StreamerError as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        message = shortage_message(error)
        if not message:
            raise
        say(f"error: {message}")
        return 1


def main() -> NoReturn:
    gc.set_threshold(100_000)  # Collect cycles rarely, since importing makes many objects and no garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # pyarrow may import numpy, whose idle threads spin.
    status = _run_command()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):  # A stream is None if it was closed when the process started.
            stream.flush()
    # Everything is cleaned up by now. A normal exit would wait for any thread that is stuck writing to a full pipe.
    os._exit(status)
