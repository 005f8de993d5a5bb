"""A line as each producer's documentation shows it, read with no flags."""

import json
import logging
import os
import signal
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from streamer.errors import RejectedError
from tests.logs.writing import DAY, S, T, calls, cri, docker, event, journal, read, shape, span
from tests.running import COMMAND, read_jsonl, rejected, run_traces, wait_for

AT, UUID = f"{DAY}01.250Z", "7f3c2a10-9b1e-4c55-8a0d-3e5f6a7b8c9d"
EVENTS = {
    "zap": {"level": "error", "ts": 1773478801.25, "msg": "boom", "trace_id": T},
    "logrus": {"level": "error", "time": AT, "msg": "boom", "traceID": T},
    "slog": {"time": AT, "level": "ERROR", "msg": "boom", "req": {"id": T}},
    "pino": {"level": 50, "time": 1773478801250, "pid": 1, "hostname": "h", "reqId": T, "msg": "boom"},
    "structlog": {"event": "boom", "level": "error", "timestamp": AT, "request_id": T},
    "serilog": {"@t": AT, "@mt": "boom", "@l": "Error", "@tr": T},
    "logstash": {"@timestamp": AT, "@version": "1", "message": "boom", "level": "ERROR", "traceId": T},
    "log4j": {"timeMillis": 1773478801250, "level": "ERROR", "message": "boom", "contextMap": {"trace_id": T}},
    "ecs": {"@timestamp": AT, "log.level": "error", "message": "boom", "trace": {"id": T}},
    "datadog": {"timestamp": AT, "status": "error", "level": "error", "message": "boom", "dd": {"trace_id": T}},
    "google": {"time": AT, "severity": "ERROR", "message": "boom", "logging.googleapis.com/trace": f"projects/p/traces/{T}"},
    "in the message": {"time": AT, "level": "error", "msg": "boom", "detail": f"for trace_id={T}"},
    "logfmt": f"time={AT} level=error msg='boom' trace_id={T}",
    "text": f"{AT} ERROR trace_id={T} boom",
    "python": f"2026-03-14 09:00:01,250 ERROR [app] [app.py:7] [trace_id={T} span_id=0 trace_sampled=True] - boom",
    "spring": f"{AT} ERROR 1 --- [app] [nio-8080-exec-1] [{T}-{S}] c.e.Cart   : boom",
    "sleuth": f"2026-03-14 09:00:01.250 ERROR [app,{T},{S}] c.e.Cart : boom",
    "go": f"2026/03/14 09:00:01.250 [error] TraceID: {T} boom",
    "coloured": f"\x1b[2m{AT}\x1b[0m \x1b[31mERROR\x1b[0m boom \x1b[36mtrace_id\x1b[0m={T}",
    "offset": f"2026-03-14 11:00:01.250 +0200 [ERR] boom trace_id={T}",
}  # fmt: skip


def instant(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@pytest.mark.parametrize("producer", EVENTS)
def test_an_event(producer):
    line = EVENTS[producer]
    [trace] = read("starting up", line if isinstance(line, str) else json.dumps(line))
    root, [logged] = trace["root"], trace["root"]["events"]
    assert (trace["id"], root["service"], root["error"], root["inferred"]) == (T, "app", True, True)
    assert (instant(logged["time"]), logged["level"], logged["message"], rejected()) == (
        instant(AT),
        "error",
        "boom",
        [],
    )


SPANS = {
    "nginx": json.dumps({"time": AT, "request_id": T, "request": "GET /a?b=1 HTTP/1.1", "status": 502, "request_time": 0.25}),
    "envoy": json.dumps({"start_time": f"{DAY}01Z", "request_id": T, "method": "GET", "path": "/a", "response_code": 503, "response_flags": "UF", "duration": 250}),
    "envoy text": f'[{DAY}01.000Z] "GET /a HTTP/1.1" 503 UF 0 91 250 - "-" "curl" "{UUID}" "h" "10.0.0.1:80"',
    "ingress": f'10.0.0.1 - - [14/Mar/2026:09:00:01 +0000] "GET /a HTTP/1.1" 502 5 "-" "curl" 85 0.250 [up] [] 10.0.0.2:80 0 0.250 502 {T}',
    "serilog": json.dumps({"@t": AT, "@mt": "done", "@tr": T, "RequestMethod": "GET", "RequestPath": "/a", "StatusCode": 500, "Elapsed": 250.0}),
    "google": json.dumps({"timestamp": AT, "trace": f"projects/p/traces/{T}", "httpRequest": {"requestMethod": "GET", "requestUrl": "/a", "status": 500, "latency": "0.250s"}}),
}  # fmt: skip


@pytest.mark.parametrize("producer", SPANS)
def test_a_request(producer):
    [trace] = read(SPANS[producer])
    root = trace["root"]
    assert (root["name"], root["error"], "inferred" in root) == ("GET /a", True, False)
    assert (instant(root["end"]) - instant(root["start"])).total_seconds() == 0.25


def test_which_id_counts():
    def line(**ids):
        return json.dumps({"time": AT, "msg": "m"} | ids)

    lines = [
        line(trace_id=T, request_id=UUID),
        line(request_id=UUID),
        line(req={"id": 7}),
        line(reqId="req-1"),
    ]
    lines += [line(traceparent=f"00-{T}-{S}-01", service="db"), line(trace_id=f"0x{T}")]
    trees = {trace["id"]: trace["root"] for trace in read(*lines)}
    assert {id: sum(len(call.get("events", ())) for call in calls(root)) for id, root in trees.items()} == {
        T: 4
    }
    assert [call["caller"] for call in calls(trees[T]) if call["service"] == "db"] == [S]
    assert [
        t["id"] for t in read(line(a="x"), line(b="y"), line(a="x", b="z"), field=("trace=a", "trace=b"))
    ] == ["x", "y"]
    assert [t["id"] for t in read(f"{AT} INFO order <k7> paid", id=r"<(\w+)>")] == ["k7"]


def test_the_first_id_may_come_after_a_long_banner(caplog):
    caplog.set_level(logging.INFO)
    assert (len(read(*["  ~ banner ~"] * 1500, event(1, "hello"))), rejected()) == (1, [])
    read("banner", event(1, "hello"))
    assert (
        "as jsonl, with trace=trace_id, service=service, time=time, level=level, message=msg" in caplog.text
    )


@pytest.mark.parametrize("wrap", [str, cri, docker, journal])
def test_a_stack_trace_stays_with_its_line(wrap):
    stack = ["shop.Timeout: no reply", "\tat shop.Cart.add(Cart.java:41)", "", "Caused by: x"]
    lines = [f"{AT} ERROR trace_id=t failed", *stack, f"{AT} INFO idle", "  more", f"{AT} INFO trace_id=t ok"]
    [trace] = read(*map(wrap, lines))
    assert [logged["message"] for logged in trace["root"]["events"]] == ["\n".join(["failed", *stack]), "ok"]


@pytest.mark.parametrize("wrap", [cri, docker, journal])
def test_pieces_are_joined_for_each_stream(wrap):
    a, b = span("a", 1, 5), span("b", 2, 3, "a")
    [trace] = read(wrap(a[:20], tag="P"), wrap(b[:9], "stderr", "P"), wrap(a[20:]), wrap(b[9:], "stderr"))
    assert shape(trace["root"]) == "a(b)"


@pytest.mark.parametrize("chunk_size", [1, 700, 1 << 20])
@pytest.mark.parametrize("wrap", [cri, docker])
def test_a_piece_is_not_joined_to_an_older_line(wrap, chunk_size):
    tags = "FFPFPPF" * 30
    lines = [
        wrap(f"{AT} INFO trace_id=t message {n}", tag=tag).replace(
            "07.000000001Z", f"07.{900 - n}".rstrip("0") + "Z"
        )
        for n, tag in enumerate(tags)
    ]
    [trace] = read(*lines, chunk_size=chunk_size)
    messages = [event["message"] for event in trace["root"]["events"]]
    assert sorted(int(message.split()[-1]) for message in messages) == [
        n for n, tag in enumerate(tags) if tag == "F"
    ]
    assert all(message.count("message") == 1 for message in messages)
    assert [reject["line"] for reject in read_jsonl("rejects.jsonl")] == [
        n for n, tag in enumerate(tags, 1) if tag == "P"
    ]


@pytest.mark.parametrize(
    ("path", "service"),
    [
        ("pods/shop_orders-7d4f5b99fd-ktwc6_0b1c/orders/0.log.20260314-090000", "orders"),
        (f"containers/orders-7d4f5b99fd-ktwc6_shop_proxy-{T}{T}.log", "proxy"),
        ("ts-user-687d654649-lrcwv-json.log", "ts-user"),
        ("billing.log.2", "billing"),
        ("nginx/access.log", "nginx"),
    ],
)
def test_the_service_comes_from_the_path(path, service):
    assert read(f"{AT} INFO trace_id=t ok", name=path)[0]["root"]["service"] == service


@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ("Mar 14 09:00:01 host app[1]:", {}, "2025-03-14T09:00:01"),
        ("Jan  1 23:00:01 host app[1]:", {}, "2026-01-01T23:00:01"),
        ("E0101 09:00:01.250000 1 a.go:7]", {}, "2026-01-01T09:00:01.250000"),
        ("[14/Mar/2026:11:00:01 +0200]", {}, "2026-03-14T11:00:01+02:00"),
        ("2026-03-14 09:00:01 UTC", {}, "2026-03-14T09:00:01Z"),
        ("2026-07-14 11:00:01", {"timezone": "Europe/Paris"}, "2026-07-14 11:00:01+02:00"),
        ("03.04.2026 09:00:01", {"time_format": "%d.%m.%Y %H:%M:%S"}, "2026-04-03T09:00:01"),
        ("1773478801250", {}, AT),
        (cri("16:42:10.175"), {}, f"{DAY}07.000000001Z"),
        (cri("2026-03-14 17:00:01"), {}, f"{DAY}07.000000001Z"),
    ],
)
def test_times(line, options, expected):
    Path("a.log").write_text(f"{line} trace_id=t ok\n")
    os.utime("a.log", (datetime(2026, 1, 2, tzinfo=UTC).timestamp(),) * 2)
    run_traces("a.log", **options)
    assert read_jsonl("out.jsonl")[0]["root"]["start"] == expected


@pytest.mark.parametrize(
    ("time", "option"), [("03/04/2026 09:00:01", "--time-format"), ("2026-03-14 09:00:01 CST", "--timezone")]
)
def test_an_ambiguous_time_is_never_guessed(time, option):
    with pytest.raises(RejectedError, match=option):
        read(f"{time} INFO trace_id=t ok")


def test_a_durations_unit_is_never_guessed(caplog):
    line = json.dumps({"time": AT, "trace_id": "t", "duration": 250})
    assert read(line)[0]["root"]["inferred"]
    assert "--duration-unit" in caplog.text
    assert read(line, duration_unit="ms")[0]["root"]["start"] == f"{DAY}01Z"


def test_a_file_that_is_whole_hours_off_is_named(caplog):
    Path("b.log").write_text("2026-03-14 11:00:01 INFO trace_id=t ok\n")
    Path("a.log").write_text(event(1, "ok") + "\n")
    run_traces("a.log", "b.log")
    assert "b.log has times with no zone, which are +2 hours" in caplog.text


def test_a_line_that_may_hold_an_id_is_never_merely_counted():
    read(
        event(1, "ok"), f"{AT} INFO trace_id={T} text", "\x1b[36mtrace_id\x1b[0m=t2", "plain", format="jsonl"
    )
    assert rejected() == [(2, "malformed"), (3, "malformed")]


def test_the_commonest_cause_is_the_one_named():
    with pytest.raises(RejectedError, match="--time-format"):
        read('{"trace_id":"t', *[json.dumps({"trace_id": "t", "time": f"day {n}"}) for n in range(5)])


@pytest.mark.parametrize("as_array", [False, True])
def test_indented_json(as_array):
    records = [json.loads(span("a", 1, 5)), json.loads(span("b", 2, 3, "a"))]
    text = (
        json.dumps(records, indent=2)
        if as_array
        else "\n".join(json.dumps(record, indent=4) for record in records)
    )
    assert shape(read("starting", text, chunk_size=10)[0]["root"]) == "a(b)"


PATTERN = r"(?P<start>\S+) (?P<service>\S+) (?P<trace>\w+)/(?P<span>\w+) took (?P<duration>\S+)"


def test_a_pattern_takes_a_long_line_and_letters_of_any_script():
    assert read("x" * 5_000_000, f"{AT} web é1/a took 5ms", pattern=PATTERN)[0]["id"] == "é1"
    assert rejected() == [(1, "malformed")]


def test_a_pattern_that_never_ends_can_be_stopped():
    Path("a.log").write_text("a" * 100 + "\n")
    with subprocess.Popen(
        [*COMMAND, "-q", "a.log", "-m", "single", "--pattern", r"(?=a)(?P<trace>(a+)+b)(?P<time>.)"]
    ) as run:
        try:
            wait_for(
                lambda: (
                    time.sleep(0.05)
                    or any(child.cpu_times().user > 1 for child in psutil.Process(run.pid).children())
                )
            )
            run.terminate()
            assert run.wait(30) == 128 + signal.SIGTERM
        finally:
            run.kill()


def test_a_file_of_only_a_cut_five_field_line_is_not_passed_over():
    with pytest.raises(RejectedError, match="malformed: the last field is not CALLER->SPAN"):
        read(f"{AT} {AT} t web nu")


def test_access_lines_from_a_unix_socket_are_not_one_stack_trace():
    line = ' - - [14/Mar/2026:09:00:01 +0000] "GET /x HTTP/1.1" {} 1 "-" "curl" request_id={}'.format
    traces = read(line(200, "aaaa1111"), line(500, "bbbb2222"), chunk_size=10)
    assert {trace["id"]: trace["root"].get("error") for trace in traces} == {
        "aaaa1111": None,
        "bbbb2222": True,
    }


def test_fields_in_json_after_the_message():
    fields = {"requestId": UUID, "service": "shop", "stack": "x" * 300, "timestamp": AT}
    root = read(f"error: no stock {json.dumps(fields)}")[0]["root"]
    assert (root["service"], root["error"]) == ("shop", True)
    assert root["events"] == [{"time": AT, "level": "error", "message": "no stock\n" + "x" * 300}]


def test_a_python_dict_in_a_message_stays_whole():
    [logged] = read(f"{AT} INFO hello {{'request_id': '{UUID}'}}")[0]["root"]["events"]
    assert logged["message"] == f"hello {{'request_id': '{UUID}'}}"


def test_loguru_keeps_its_traceback():
    record = {"exception": {"value": "no"}, "extra": {"request_id": UUID}, "message": "failed"}
    line = {
        "text": "x - failed\nTraceback\nValueError: no\n",
        "record": record | {"time": {"timestamp": 1.7e9}},
    }
    assert read(json.dumps(line))[0]["root"]["events"][0]["message"] == "failed\nTraceback\nValueError: no"


def test_a_counter_is_named_as_the_way_to_an_id():
    with pytest.raises(RejectedError, match="--field trace=reqId"):
        read(json.dumps({"time": AT, "msg": "listening"}), json.dumps({"time": AT, "reqId": "req-1"}))
