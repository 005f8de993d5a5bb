"""Declares the options that commands share. Their defaults are set in `job.py`, and only described here."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

import click

from streamer.registry import FILE_TYPES, LOG_FORMATS, LOG_SHAPES

F = TypeVar("F", bound=Callable[..., Any])

LISTEN = click.option(
    "--listen", metavar="HOST:PORT", help="Where to serve /healthz, /metrics and any dashboard."
)
ROOT = click.option(
    "--root", default=".", metavar="DIR", help="The folder whose files the dashboard may use."
)
REMOTE = [
    click.option(
        "--header", multiple=True, metavar="'NAME: VALUE'", help="Send this to the URL's own server."
    ),
    click.option("--connections", type=int, metavar="N", help="Downloads at a time. [default: 4]"),
    click.option("--timeout", metavar="TIME", help="How long a download may stall. [default: 30s]"),
]
INPUT = [
    click.option(
        "-i",
        "--input",
        multiple=True,
        metavar="INPUT",
        help="A file, archive, folder, quoted glob, http(s):// or s3:// URL, or - for stdin (the default). Repeatable.",
    ),
    click.option("--include", multiple=True, metavar="GLOB", help="Read only these files of a folder."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Skip these files of a folder."),
    click.option("--member", multiple=True, metavar="GLOB", help="Read only these members of an archive."),
    *REMOTE,
    click.option("--encoding", metavar="NAME", help="The input's encoding. [default: utf-8]"),
]
TIMEZONE = click.option(
    "--timezone", metavar="ZONE", help="The zone of times that have none. [default: UTC, or a database's own]"
)
QUIET = click.option("-q", "--quiet", is_flag=True, help="Show only errors.")
OUTPUT = [
    click.option(
        "-o",
        "--output",
        metavar="OUTPUT",
        help="A JSON Lines file, .gz, .parquet, DIR/, a SQLite .db, "
        "a mysql://, postgresql:// or s3:// URL, or - (default).",
    ),
    click.option(
        "--to", metavar="|".join(FILE_TYPES), help="The type of the files in DIR/. [default: jsonl]"
    ),
    click.option(
        "--if-exists",
        metavar="POLICY",
        help="For a database table with rows: fail (default), append, update, replace or recreate.",
    ),
    click.option(
        "--writers", type=int, metavar="N", help="Connections that fill a new MySQL table. [default: up to 4]"
    ),
    TIMEZONE,
    click.option("--table-prefix", metavar="TEXT", help="Put this before every table's name."),
    click.option(
        "--force",
        is_flag=True,
        help="Overwrite a file of another type, or replace a table with far fewer rows.",
    ),
    click.option("--dry-run", is_flag=True, help="Check everything; write only rejects and stats."),
    click.option(
        "--rejects",
        metavar="PATH",
        help="Where rejects go; for csv, a .csv file can be mended and loaded. [default: beside the output]",
    ),
    click.option("--max-rejects", type=int, metavar="N", help="Fail, and publish nothing, past N rejects."),
    click.option("--stats", metavar="PATH", help="Write the final counts as JSON."),
]
RUNNING = [
    click.option(
        "-m",
        "--mode",
        metavar="MODE",
        help="conservative or single: no workers. balanced: all cores but two. "
        "aggressive or max: every core (the default).",
    ),
    click.option("--workers", type=int, metavar="N", help="Worker processes; overrides the mode."),
    click.option("--buffer-size", type=int, metavar="N", help="Ids held in memory. [default: 100000]"),
    click.option("--evict-batch", type=int, metavar="N", help="Ids evicted at a time. [default: 100]"),
    click.option(
        "--chunk-size", type=int, metavar="BYTES", help="Input parsed at a time. [default: 2097152]"
    ),
    click.option("--temp-dir", metavar="DIR", help="Where temporary files go. [default: $TMPDIR]"),
]
CLUSTER = [
    click.option(
        "--cluster", metavar="ADDRESS", help="Run on Dask: tcp://SCHEDULER:8786, or local to try it."
    ),
    click.option(
        "--split-size", metavar="SIZE", help="Input for one of the cluster's tasks. [default: 16MiB]"
    ),
]
LOGGING = [
    QUIET,
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        help="The least severe message to log. [default: info]",
    ),
    click.option("--log-file", metavar="PATH", help="Also append the log here, as JSON Lines."),
]
FOLLOWING = [
    click.option("--follow", is_flag=True, help="Keep reading new lines and files, until stopped."),
    click.option(
        "--state", metavar="DIR", help="Where --follow keeps its place. [default: under $XDG_STATE_HOME]"
    ),
    click.option("--from", "from_", metavar="start|end", help="On a first start, end skips what is there."),
    click.option("--wait", metavar="TIME", help="How long a trace stays open for late lines. [default: 30s]"),
    click.option(
        "--expire", metavar="TIME", help="How long late lines can still find their trace. [default: 10m]"
    ),
    click.option(
        "--settle", metavar="TIME", help="How long a file must be unchanged to be whole. [default: 30s]"
    ),
    click.option("--segment-size", metavar="SIZE", help="When a segment of DIR/ is full. [default: 64MiB]"),
    click.option("--segment-age", metavar="TIME", help="When it appears all the same. [default: 5s]"),
    LISTEN,
]
SPANS = [
    click.option(
        "--format",
        metavar="NAME",
        help=f"{', '.join((*LOG_SHAPES, *LOG_FORMATS))}, or a definition's FILE.toml. [default: auto, for each file]",
    ),
    click.option("--pattern", metavar="REGEX", help="Read any other format, by named groups."),
    click.option("--id", metavar="REGEX", help="Where a line has its trace's id: the first group."),
    click.option(
        "--field",
        multiple=True,
        metavar="NAME=KEY",
        help="Map trace, span, caller, service, start, end, duration, time, level, message, name, error or status. "
        "Repeat a name for fallbacks.",
    ),
    click.option(
        "--incomplete",
        metavar="keep|reject",
        help="For spans with no logged path to a root. [default: keep, but reject for five-field lines]",
    ),
    click.option("--time-format", metavar="FORMAT", help="How times are spelled, as in '%d/%m/%Y %H:%M:%S'."),
    click.option(
        "--time-unit", metavar="s|ms|us|ns", help="The unit of numeric times. [default: by their size]"
    ),
    click.option(
        "--duration-unit", metavar="s|ms|us|ns", help="The unit of durations whose key does not tell it."
    ),
    click.option("--keep", multiple=True, metavar="KEY", help="Carry this key into each call's attributes."),
]
EMIT = [click.option("--emit", metavar="trees|otlp", help="What to write. An http(s) output posts otlp.")]
ANSWERING = [
    click.option("--json", "as_json", is_flag=True, help="Print one line of JSON."),
    click.option(
        "--table-prefix", metavar="TEXT", help="Which traces, in an output that has several tables of them."
    ),
    *INPUT,
    *SPANS,
    TIMEZONE,
    click.option(
        "--rejects", metavar="PATH", help="Where the rejects of logs go. [default: they are counted]"
    ),
    *RUNNING,
    QUIET,
]
FILTERS = [
    click.option(
        "--since", metavar="TIME", help="Traces that start from an ISO time, a clock time or an age on."
    ),
    click.option("--until", metavar="TIME", help="Traces that start before it."),
    click.option("--service", metavar="NAME", help="Traces with a call of this service."),
    click.option("--name", metavar="GLOB", help="Traces with a call of this name or route."),
    click.option("--errors", is_flag=True, help="Traces that failed."),
    click.option("--slower", metavar="TIME", help="Traces that took longer, such as 500ms."),
    click.option("--grep", metavar="TEXT", help="Traces with this text, in any letter case."),
    click.option("--where", multiple=True, metavar="KEY=VALUE", help="Traces with such a line. Repeatable."),
]
DIALECT = [
    click.option(
        "--delimiter", metavar="CHAR", help="The separator, or tab. [default: what the header shows]"
    ),
    click.option(
        "--skip-lines", type=int, metavar="N", help="Lines above the header. [default: titles are found]"
    ),
    click.option(
        "--no-header",
        is_flag=True,
        help="The first line is data; names come from any schema, or are column_1 and on.",
    ),
    click.option(
        "--skip-after-header",
        type=int,
        metavar="N",
        help="Lines of units, labels or dashes under the header.",
    ),
    click.option("--row-names", is_flag=True, help="The header has no name for the first column, as in R."),
    click.option(
        "--skip-footer",
        type=int,
        metavar="N",
        help="Lines below the rows. [default: totals and notes are found]",
    ),
    click.option(
        "--quote", metavar="CHAR|none", help='What quotes a value. [default: ", unless the lines show none]'
    ),
    click.option(
        "--escape", metavar="CHAR|none", help="What escapes a character. [default: what the lines show]"
    ),
    click.option("--comment", metavar="PREFIX", help="Skip lines that start with this."),
    click.option("--null", multiple=True, metavar="TEXT", help="Read this as null. Repeatable."),
    click.option(
        "--ragged", metavar="pad|reject", help="For rows of another width. [default: by the file's habit]"
    ),
    click.option("--decimal", metavar="CHAR", help="The decimal mark, . or , where the schema names none."),
    click.option("--day-first", is_flag=True, help="01/02/2026 is in February."),
    click.option("--month-first", is_flag=True, help="01/02/2026 is in January."),
    click.option(
        "--rename", multiple=True, metavar="OLD=NEW", help="Give a column another name. Repeatable."
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="NAME=TEXT",
        help="Add a column. In its text, {file} is the input's name and {now} the time. Repeatable.",
    ),
    click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out. Repeatable."),
    click.option("--select", multiple=True, metavar="COLUMN", help="Leave all but these out. Repeatable."),
    click.option(
        "--type",
        multiple=True,
        metavar="COLUMN=TYPE",
        help="Set one column's type, and infer the others. Repeatable.",
    ),
    click.option(
        "--exact", is_flag=True, help='For a dump: trim, skip and guess nothing, and keep "" apart from null.'
    ),
    click.option("--no-trim", is_flag=True, help="Keep the spaces around values."),
    click.option(
        "--table", metavar="NAME", help="Take all inputs as one table. [default: one for each file]"
    ),
]
VALIDATION = [
    click.option("--group-by", metavar="COLUMN", help="Write one JSON object for each value, with its rows."),
    click.option("--add-columns", is_flag=True, help="Give a table that exists the columns that it lacks."),
    click.option("--widen", is_flag=True, help="Let a database's columns grow to fit longer values."),
    click.option(
        "--db-schema", metavar="NAME", help="The PostgreSQL schema of the tables. [default: the search path]"
    ),
    click.option(
        "--infer", is_flag=True, help="Read the input first for its types, as streamer schema does."
    ),
    click.option("--schema", metavar="PATH", help="A Table Schema or Data Package. [default: all is text]"),
    click.option(
        "--key", multiple=True, metavar="COLUMN", help="The primary key. Repeat it for several columns."
    ),
]


# The options under each heading of the dashboard's form.
GROUPS = {
    "Reading": INPUT,
    "Log format": SPANS,
    "CSV layout": DIALECT,
    "Types and keys": VALIDATION,
    "Writing": OUTPUT + EMIT,
    "Following": FOLLOWING,
    "Tuning": RUNNING + CLUSTER,
}


def described() -> dict[str, tuple[str, str, str]]:
    """Returns each option's heading in GROUPS, its metavar and its help, by the name of its field."""
    descriptions = {}
    for heading, options in GROUPS.items():
        # The options are decorators, which show what they declare only once they are applied to a command.
        command = click.command()(with_options(options)(lambda: None))
        for option in command.params:
            descriptions[str(option.name)] = (heading, option.metavar or "", getattr(option, "help", ""))
    return descriptions


class JobCommand(click.Command):
    """Treats each bare argument as an --input, so that `a.log -i b.log c.log` is read in that order.

    If the command has positional arguments, such as the ID of `show`, the first bare arguments go to those. It also
    refuses a second value for an option that takes only one.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.params if isinstance(option, click.Option)]
        spelled_out = self._spell_out_inputs(args, options)
        # click's parser lists an option once for each time that it is given. It empties its list, so it gets a copy.
        _, _, occurrences = self.make_parser(ctx).parse_args(spelled_out[:])
        for option in options:
            if occurrences.count(option) > 1 and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} is given more than once", ctx)
        return super().parse_args(ctx, spelled_out)

    def _spell_out_inputs(self, args: list[str], options: list[click.Option]) -> list[str]:
        """Rewrites each bare input as --input=VALUE, and moves the positional arguments to the end."""
        names_with_value = {name for option in options if not option.is_flag for name in option.opts}
        positional_count = len(self.params) - len(options)
        spelled_out: list[str] = []
        positionals: list[str] = []
        remaining = iter(args)
        for arg in remaining:
            if arg.startswith("-") and arg not in ("-", "--"):
                spelled_out.append(arg)
                # The flag -q may be run together with another short option, as in -qo.
                name = f"-{arg[-1]}" if re.fullmatch(r"-q+\w", arg) else arg
                if name in names_with_value:  # The next argument is its value, and no input.
                    spelled_out += islice(remaining, 1)
                continue
            bare_args = list(remaining) if arg == "--" else [arg]
            for bare in bare_args:
                if len(positionals) < positional_count:
                    positionals.append(bare)
                else:
                    spelled_out.append(f"--input={bare}")
        if positionals:
            spelled_out += ["--", *positionals]
        return spelled_out

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[INPUT]..."]


def with_options(*groups: list[Callable[[Any], Any]]) -> Callable[[F], F]:
    """Makes a decorator that gives a command these groups of options, which --help lists in this order."""

    def decorate(command: F) -> F:
        for option in reversed([option for group in groups for option in group]):
            command = option(command)
        return command

    return decorate


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drops the options that the user left out, for which click gives None or (), so that a job's defaults apply."""
    return {name: value for name, value in options.items() if value not in (None, ())}
