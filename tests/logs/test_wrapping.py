"""Random logs give the same traces however they are wrapped, interleaved, chunked and rotated."""

import json
import os
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from tests.logs.writing import calls
from tests.runners.daemon.driving import append, daemon
from tests.running import read_jsonl, run_traces

SEEDS = range(int(os.environ.get("STREAMER_TEST_SEEDS", "1")))  # Ask for more to search for faults.
LONG = 60  # records. A log that is no longer than its sample is read as one chunk.
START = datetime(2026, 3, 14, 9, tzinfo=UTC)
CONTAINERS = ("web", "pay", "stock")
MESSAGES = ("charging the card", "cart loaded", "café is closed", "retry 2 of 3", "no stock | sold out")
STACK_TRACES = (
    ("java.io.IOException: closed", "\tat shop.Bank.charge(Bank.java:41)", "\tat shop.Cart.pay(Cart.java:9)"),
    ("Traceback (most recent call last):", '  File "cart.py", line 3, in pay', "KeyError: 'sku'"),
    ("Error: refused", "    at connect (/app/bank.js:12:7)"),
)


class Record(NamedTuple):
    trace: str
    time: datetime
    level: str
    message: str
    stack_trace: tuple = ()
    container: str = "pay"


class Line(NamedTuple):
    text: str
    container: str = "pay"
    output: str = "stdout"
    is_piece: bool = False  # More of the same line follows.
    time: datetime = START


# What a program writes for a record.


def as_json(record):
    time = record.time.isoformat(timespec="milliseconds")
    fields = {"time": time, "level": record.level, "trace_id": record.trace, "msg": record.message}
    return [json.dumps(fields, ensure_ascii=False)]


def as_logfmt(record):
    time = record.time.isoformat(timespec="milliseconds")
    return [f'time={time} level={record.level} trace_id={record.trace} msg="{record.message}"']


def as_text(record):
    time = f"{record.time:%Y-%m-%d %H:%M:%S.%f}"[:-3]
    return [f"{time} {record.level.upper()} trace_id={record.trace} {record.message}", *record.stack_trace]


STYLES = (as_json, as_logfmt, as_text)


# What each wrapper makes of a line.


def stamp(line):
    return f"{line.time:%Y-%m-%dT%H:%M:%S.%f}123Z"


def pod(line):
    return f"{line.container}-7c8b56d9f-q7x2x"


def process_id(line):
    return sum(line.container.encode())


def compact(fields):
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


def cri(line):
    return f"{stamp(line)} {line.output} {'P' if line.is_piece else 'F'} {line.text}"


def docker(line):
    text = line.text if line.is_piece else line.text + "\n"
    return compact({"log": text, "stream": line.output, "time": stamp(line)})


def journal_entry(line):
    return {"__REALTIME_TIMESTAMP": f"{line.time.timestamp() * 1e6:.0f}", "MESSAGE": line.text}


def journal(line):
    fields = {"PRIORITY": "6", "SYSLOG_IDENTIFIER": line.container, "_PID": str(process_id(line))}
    return compact(journal_entry(line) | fields | ({"_LINE_BREAK": "line-max"} if line.is_piece else {}))


def journald_driver(line):
    fields = {
        "PRIORITY": "6" if line.output == "stdout" else "3",
        "CONTAINER_ID": f"{process_id(line):012x}",
        "CONTAINER_NAME": line.container,
    }
    if line.is_piece:
        fields["CONTAINER_PARTIAL_MESSAGE"] = "true"
    return compact(journal_entry(line) | fields)


def syslog(line):
    text = line.text.replace("\t", "#011")
    return f"{line.time:%b %d %H:%M:%S} node1 {line.container}[{process_id(line)}]: {text}"


def rfc_5424(line):
    return (
        f"<14>1 {line.time:%Y-%m-%dT%H:%M:%S.%f}Z node1 {line.container} {process_id(line)} - - {line.text}"
    )


def heroku(line):
    return f"{line.time.isoformat(timespec='microseconds')} app[{line.container}.1]: {line.text}"


def timestamps(line):
    return f"{stamp(line)} {line.text}"


def kubectl(line):
    return f"[pod/{pod(line)}/{line.container}] {line.text}"


def stern(line):
    return f"{pod(line)} {line.container} {line.text}"


def compose(line):
    return f"{line.container + '-1':9}| {line.text}"


def coloured_compose(line):
    return f"\x1b[{32 + CONTAINERS.index(line.container)}m{line.container + '-1':9}| \x1b[0m{line.text}"


def fluent_bit(line):
    """With no parser, so that a runtime's wrapper stays in the line."""
    kubernetes = {"pod_name": pod(line), "container_name": line.container}
    return compact({"date": line.time.timestamp(), "log": line.text, "kubernetes": kubernetes})


def fluent_bit_with_cri_parser(line):
    fields = {"time": stamp(line), "stream": line.output, "logtag": "P" if line.is_piece else "F"}
    return compact(json.loads(fluent_bit(line)) | fields)


def filebeat(line):
    log = {"offset": 0, "file": {"path": f"/var/log/{line.container}.log"}}
    time = f"{line.time:%Y-%m-%dT%H:%M:%S}.000Z"
    return compact({"@timestamp": time, "message": line.text, "log": log, "input": {"type": "log"}})


def loki(line):
    labels = {"pod": pod(line), "container": line.container}
    return compact({"labels": labels, "line": line.text, "timestamp": stamp(line)})


def cloudwatch(line):
    time = round(line.time.timestamp() * 1000)
    return compact(
        {"logStreamName": pod(line), "timestamp": time, "message": line.text, "ingestionTime": time}
    )


def elasticsearch(line):
    return compact({"_index": "logs", "_id": "1", "_source": json.loads(line.text)})


def units_journal(line):
    """The journal of one unit that prints the lines of all containers."""
    return journal(line._replace(container="docker"))


def units_syslog(line):
    return syslog(line._replace(container="docker"))


SPLIT_LINES = {cri, docker, journal, journald_driver, fluent_bit_with_cri_parser}
KEEP_OUTPUTS_APART = {cri, docker, journald_driver, fluent_bit_with_cri_parser}
NAME_THE_SERVICE = {
    *(journal, journald_driver, syslog, rfc_5424, heroku, kubectl, stern, compose, coloured_compose),
    *(fluent_bit, fluent_bit_with_cri_parser, loki),
}
KEEP_CONTAINERS_APART = NAME_THE_SERVICE | {filebeat, cloudwatch}
STACKS = [  # the innermost wrapper first
    *[(wrapper,) for wrapper in (cri, docker, timestamps)],
    *[(wrapper,) for wrapper in sorted(KEEP_CONTAINERS_APART, key=lambda wrapper: wrapper.__name__)],
    *[(timestamps, outer) for outer in (kubectl, stern, compose, coloured_compose)],
    *[(runtime, shipper) for runtime in (cri, docker) for shipper in (fluent_bit, filebeat, loki)],
    (docker, journal),
    (compose, units_journal),
    (compose, units_syslog),
    (syslog, filebeat),
    (syslog, cloudwatch),
    (fluent_bit_with_cri_parser, elasticsearch),
    (fluent_bit_with_cri_parser, cloudwatch),
    (cri, fluent_bit, elasticsearch),
    (cri, fluent_bit, cloudwatch),
    (docker, filebeat, elasticsearch),
    (timestamps, compose, units_journal),
]


def each_stack(stacks):
    return pytest.mark.parametrize(
        "stack", stacks, ids=lambda stack: "-in-".join(wrapper.__name__ for wrapper in stack) or "bare"
    )


def wrapped(lines, stack):
    """The lines of the file, each with its line end."""
    texts = []
    for index, line in enumerate(lines):
        line = line._replace(time=START + timedelta(milliseconds=index))
        for wrapper in stack:
            line = line._replace(text=wrapper(line), is_piece=False)
        texts.append(line.text + "\n")
    return texts


# Random logs.


@pytest.fixture(params=SEEDS)
def rng(request):
    """Seeded by the test's name, which has its parameters and a number."""
    return random.Random(request.node.name)


def random_records(rng, traces, style, container="pay", count=8):
    records = []
    for index in range(count):
        level = rng.choice(("info", "info", "error"))
        stack_trace = rng.choice(STACK_TRACES) if level == "error" and style is as_text else ()
        time = START + timedelta(milliseconds=index * 10 + rng.randrange(10))
        records.append(Record(rng.choice(traces), time, level, rng.choice(MESSAGES), stack_trace, container))
    return records


def random_traces(rng):
    return [f"{rng.getrandbits(128):032x}" for _ in range(4)]


def in_pieces(rng, line):
    cuts = sorted(rng.sample(range(1, len(line.text)), rng.choice((0, 0, 1, 2))))
    return [
        line._replace(text=line.text[start:end], is_piece=end is not None)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True)
    ]


def random_log(rng, stack, styles, count=16):
    """Gives the records and the lines of a stream for each style, as far as the stack can keep streams apart."""
    containers = CONTAINERS if KEEP_CONTAINERS_APART & set(stack) else ("pay",)
    outputs = ("stdout", "stderr") if KEEP_OUTPUTS_APART & set(stack) else ("stdout",)
    places = [(container, output) for container in containers for output in outputs]
    rng.shuffle(places)
    traces, records, streams = random_traces(rng), [], []
    styles = styles[: len(places)]
    for (container, output), style in zip(places, styles, strict=False):
        written = random_records(rng, traces, style, container, count // len(styles))
        lines = [Line(text, container, output) for record in written for text in style(record)]
        if stack and stack[0] in SPLIT_LINES:
            lines = [piece for line in lines for piece in in_pieces(rng, line)]
        records += written
        streams.append(lines)
    turns = [stream for stream in streams for _ in stream]
    rng.shuffle(turns)
    return records, [stream.pop(0) for stream in turns]


# What came out, and what should have.


def events_of(records, stack=()):
    """Sorted (trace, service, level, message). The service is empty unless a wrapper names it."""
    names_service = NAME_THE_SERVICE & set(stack)
    return sorted(
        (
            record.trace,
            record.container if names_service else "",
            record.level,
            "\n".join([record.message, *record.stack_trace]),
        )
        for record in records
    )


def events_written(stack=()):
    names_service = NAME_THE_SERVICE & set(stack)
    return sorted(
        (trace["id"], call["service"] if names_service else "", event["level"], event["message"])
        for trace in read_jsonl("out.jsonl")
        for call in calls(trace["root"])
        for event in call.get("events", ())
    )


def check_output(records, stack=()):
    assert events_written(stack) == events_of(records, stack)
    failed = {record.trace for record in records if record.level == "error"}
    assert sorted(
        (trace["id"], any(call.get("error") for call in calls(trace["root"])))
        for trace in read_jsonl("out.jsonl")
    ) == sorted({(record.trace, record.trace in failed) for record in records})


def run_on(texts, **options):
    """Gives the counts of rejects."""
    Path("app.log").write_text("".join(texts))
    return run_traces("app.log", rejects="rejects.jsonl", force=True, **options).rejected


async def finish(running):
    for seconds in (0, 31, 31, 700, 700):
        await running.catch_up(seconds)


@each_stack([(), *STACKS])
@pytest.mark.parametrize("style", STYLES)
def test_wrappers_change_nothing(rng, stack, style):
    records, lines = random_log(rng, stack, [style])
    assert run_on(wrapped(lines, stack)) == {}
    check_output(records, stack)


@each_stack([stack for stack in STACKS if stack != (timestamps,)])
def test_interleaved_streams_are_assembled_apart(rng, stack):
    records, lines = random_log(rng, stack, [as_text, *rng.choices(STYLES, k=rng.randint(1, 2))])
    assert run_on(wrapped(lines, stack)) == {}
    check_output(records, stack)


def greeting(rng, stack):
    return ["Attaching to web-1, pay-1\n"]


def cut_line(rng, stack):
    """The end of a line, as `tail -c` leaves it."""
    [text] = wrapped([Line("listening on port 8080")], stack)
    return [text[rng.randrange(1, len(text) - 1) :]]


def settings_dump(rng, stack):
    texts = ["Settings:", "{", '  "port": 8080,', '  "debug": false', "}"][rng.randrange(2) :]
    return wrapped(map(Line, texts), stack)


def lone_brace(rng, stack):
    return wrapped(map(Line, ["{", "  port: 8080"]), stack)


@each_stack([(), *STACKS])
@pytest.mark.parametrize("junk", [greeting, cut_line, settings_dump, lone_brace])
def test_junk_first_lines_change_nothing(rng, stack, junk):
    records, lines = random_log(rng, stack, [rng.choice((as_text, *STYLES))] * 2)
    first_lines = junk(rng, stack)
    rejected = run_on(first_lines + wrapped(lines, stack))
    check_output(records, stack)
    assert sum(rejected.values()) <= len(first_lines)


@pytest.mark.anyio
@each_stack([(), (cri,), (compose,)])
@pytest.mark.parametrize("junk", [greeting, cut_line, settings_dump, lone_brace])
async def test_junk_first_lines_do_not_stall_the_daemon(rng, stack, junk):
    records, lines = random_log(rng, stack, [as_text] * 2)
    async with daemon() as running:
        append("logs/app.log", *junk(rng, stack))
        await running.catch_up()
        append("logs/app.log", *wrapped(lines, stack))
        await finish(running)
    check_output(records, stack)


def chunk_sizes(rng):
    """Less than a line, about a line, and several lines."""
    return rng.randrange(8, 40), rng.randrange(40, 300), rng.randrange(300, 3000)


@each_stack([(), *STACKS])
def test_the_size_of_chunks_changes_nothing(rng, stack):
    records, lines = random_log(rng, stack, [as_text, *rng.choices(STYLES, k=2)], LONG)
    assert run_on(wrapped(lines, stack), chunk_size=rng.choice(chunk_sizes(rng))) == {}
    check_output(records, stack)


def rails_request(rng, id, start):
    """Gives its entries as (time, text), and its name, duration and failure."""
    path, duration, fails = rng.choice(("/cart", "/stock")), rng.randrange(5, 90), rng.random() < 0.5
    end = start + timedelta(milliseconds=duration)

    def entry(time, level, text):
        return time, f"{level[0]}, [{time:%Y-%m-%dT%H:%M:%S.%f} #7] {level:>5} -- : [{id}] {text}\n"

    status = "500 Internal Server Error" if fails else "200 OK"
    entries = [
        entry(start, "INFO", f'Started GET "{path}" for 192.0.2.1 at {start:%Y-%m-%d %H:%M:%S} +0000'),
        entry(start, "INFO", "Processing by CartsController#show as HTML"),
        entry(end, "INFO", f"Completed {status} in {duration}ms (ActiveRecord: 1.0ms)"),
    ]
    if fails:
        frames = (
            f"[{id}] app/models/cart.rb:3:in `fetch'\n[{id}] app/controllers/carts_controller.rb:9:in `show'"
        )
        entries.append(entry(end, "FATAL", f"KeyError (key not found: :sku):\n{frames}"))
    return entries, (f"GET {path}", timedelta(milliseconds=duration), fails)


def test_overlapping_rails_requests_at_any_size_of_chunks(rng):
    entries, expected = [], {}
    for index in range(LONG // 3):
        id = f"{rng.getrandbits(32):08x}-4444-4444-8444-444444444444"
        logged, expected[id] = rails_request(rng, id, START + timedelta(milliseconds=20 * index))
        entries += logged
    texts = [text for _, text in sorted(entries, key=lambda entry: entry[0])]
    assert run_on(texts) == {}
    whole = {trace["id"]: trace["root"] for trace in read_jsonl("out.jsonl")}
    for id, (name, duration, fails) in expected.items():
        root = whole[id]
        start, end = (datetime.fromisoformat(root[key]).replace(tzinfo=UTC) for key in ("start", "end"))
        assert (root["name"], end - start, root.get("error", False)) == (name, duration, fails)
        exceptions = [event["message"] for event in root["events"] if event["level"] == "fatal"]
        assert [message.count("\n") for message in exceptions] == ([2] if fails else [])
    for size in (1, *chunk_sizes(rng)):
        assert run_on(texts, chunk_size=size) == {}
        assert {trace["id"]: trace["root"] for trace in read_jsonl("out.jsonl")} == whole


@each_stack([(), (compose,)])
def test_the_hour_that_clocks_repeat_at_any_size_of_chunks(rng, stack):
    paris = ZoneInfo("Europe/Paris")
    time, traces, times, lines = datetime(2026, 10, 24, 22, 30, tzinfo=UTC), random_traces(rng), {}, []
    while time < datetime(2026, 10, 25, 2, 30, tzinfo=UTC):
        message = f"step {len(times)}"
        times[message] = time
        lines += map(Line, as_text(Record(rng.choice(traces), time.astimezone(paris), "info", message)))
        time += timedelta(milliseconds=rng.randrange(1, 300_000))
    for size in (*chunk_sizes(rng), 1 << 20):
        assert run_on(wrapped(lines, stack), timezone="Europe/Paris", chunk_size=size) == {}
        events = [event for trace in read_jsonl("out.jsonl") for event in trace["root"]["events"]]
        assert {event["message"]: datetime.fromisoformat(event["time"]) for event in events} == times


ROTATED_STACKS = [(), (cri,), (docker,), (syslog,), (journal,), (compose,), (cri, fluent_bit)]


def log_cut_within_a_record(rng, stack):
    """Gives the records, and the lines before and after a cut within a split line or a stack trace."""
    while True:
        records, lines = random_log(rng, stack, [as_text, rng.choice(STYLES)], rng.choice((16, 2 * LONG)))
        cuts = [index + 1 for index, line in enumerate(lines) if line.is_piece]
        cuts += [index for index, line in enumerate(lines) if line.text.startswith(("\t", "  "))]
        if cuts:
            cut, texts = rng.choice(cuts), wrapped(lines, stack)
            return records, texts[:cut], texts[cut:]


@each_stack(ROTATED_STACKS)
@pytest.mark.parametrize("rotated", ["app.log.1", "app.log.20260314-090000"])
def test_a_record_goes_on_across_a_rotation(rng, stack, rotated):
    records, before, after = log_cut_within_a_record(rng, stack)
    append(f"logs/{rotated}", *before)
    append("logs/app.log", *after)
    assert run_traces("logs", rejects="rejects.jsonl", chunk_size=rng.choice((200, 1 << 20))).rejected == {}
    check_output(records, stack)


@pytest.mark.anyio
@each_stack(ROTATED_STACKS)
@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
async def test_a_followed_record_goes_on_across_a_rotation(rng, stack, restarts):
    records, before, after = log_cut_within_a_record(rng, stack)
    async with daemon() as running:
        append("logs/app.log", *before)
        await running.catch_up()
        os.rename("logs/app.log", "logs/app.log.1")
        append("logs/app.log", *after)
        if not restarts:
            await finish(running)
    async with daemon() as running:
        await finish(running)
    assert read_jsonl("rejects.jsonl") == []
    check_output(records, stack)


PIECE_STACKS = [(cri,), (docker,), (journald_driver,), (fluent_bit_with_cri_parser,), (cri, fluent_bit)]


@pytest.mark.anyio
@each_stack(PIECE_STACKS)
@pytest.mark.parametrize("style", STYLES)
async def test_an_unfinished_piece_on_stderr_never_holds_back_stdout(rng, stack, style):
    [text] = style(Record("f" * 32, START, "error", "never finished"))
    records = random_records(rng, random_traces(rng), style)
    lines = [Line(text[:20], output="stderr", is_piece=True)]
    lines += [Line(text) for record in records for text in style(record)]
    async with daemon(wait=2, expire=2) as running:
        append("logs/app.log", *wrapped(lines, stack))
        for _ in range(4):
            await running.catch_up(3)
        check_output(records, stack)


def log_with_a_lone_piece(rng, stack, style):
    """Gives the records, and the lines of a log that ends in a piece with no id."""
    records = random_records(rng, random_traces(rng), style)
    lines = [Line(text) for record in records for text in style(record)]
    piece = Line(lines[0].text[:30], output="stderr", is_piece=True)
    return records, wrapped([*lines, piece], stack)


@each_stack(PIECE_STACKS)
@pytest.mark.parametrize("style", STYLES)
def test_a_piece_that_cannot_be_joined_is_a_reject(rng, stack, style):
    records, texts = log_with_a_lone_piece(rng, stack, style)
    assert run_on(texts) == {"malformed": 1}
    assert [reject["line"] for reject in read_jsonl("rejects.jsonl")] == [len(texts)]
    check_output(records, stack)


@pytest.mark.anyio
@each_stack(PIECE_STACKS)
@pytest.mark.parametrize("style", STYLES)
async def test_a_followed_piece_that_cannot_be_joined_is_a_reject(rng, stack, style):
    records, texts = log_with_a_lone_piece(rng, stack, style)
    async with daemon() as running:
        append("logs/app.log", *texts)
        await running.catch_up()
        os.unlink("logs/app.log")
        await finish(running)
    found = [(reject["line"], reject["reason"]) for reject in read_jsonl("rejects.jsonl")]
    assert found == [(len(texts), "malformed")]
    check_output(records, stack)


@each_stack(PIECE_STACKS)
def test_a_piece_that_is_only_a_dash_is_joined(stack):
    record = Record("a" * 32, START, "error", "charge-failed")
    [text] = as_text(record)
    pieces = [Line(text.removesuffix("-failed"), is_piece=True), Line("-", is_piece=True), Line("failed")]
    assert run_on(wrapped(pieces, stack)) == {}
    check_output([record], stack)


@pytest.mark.anyio
@each_stack([(cri,)])
async def test_a_followed_file_with_no_id_yet_goes_on_across_a_rotation(stack):
    record = Record("a" * 32, START, "error", "charge failed")
    [text] = as_text(record)
    before, after = wrapped([Line(text[:27], is_piece=True), Line(text[27:])], stack)
    async with daemon() as running:
        append("logs/app.log", before)
        await running.catch_up()
        os.rename("logs/app.log", "logs/app.log.1")
        append("logs/app.log", after)
        await finish(running)
    assert read_jsonl("rejects.jsonl") == []
    check_output([record], stack)
