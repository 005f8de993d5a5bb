"""The filters, `find` and `compare`, and the figures that allow for clocks."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import streamer
from streamer.errors import StreamerError, UsageError
from streamer.results.filters import Filters
from streamer.results.finding import matches_in
from streamer.results.routes import route_of
from streamer.results.watching import RecentTrees
from tests.logs.writing import event, read, span
from tests.results.trees import as_lines
from tests.runners.daemon.driving import append
from tests.running import COMMAND, FIXTURES, cli, files_here, run_traces, wait_for

TWO = datetime(2026, 3, 14, 14, tzinfo=UTC)
TRACEBACK = 'Traceback (most recent call last):\n  File "/app/web.py", line 9\n  File "/app/pay.py", line 34\nKeyError: '


def iso(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def drawn_requests(rng, count=150, change=None):
    """Draws what a load generator would record. `change` alters the requests from two o'clock on."""
    requests = []
    for number in range(count):
        request = {
            "id": f"r{number}",
            "start": TWO + timedelta(milliseconds=rng.randrange(-600_000, 600_000)),
            "path": rng.choice(
                [f"/orders/{rng.randrange(10**4)}", f"/orders/{rng.getrandbits(64):016x}", "/checkout"]
            ),
            "customer": rng.choice(["ann", "Bo", 7]),
            "web": round(rng.lognormvariate(2, 0.6)) + 2,
            "pay": [round(rng.lognormvariate(3, 0.8)) + 1 for _ in range(rng.randrange(3))],
            "fails": rng.random() < 0.05,
        }
        if change and request["start"] >= TWO:
            change(request)
        request["fails"] &= bool(request["pay"])
        request["length"] = request["web"] + sum(request["pay"])
        requests.append(request)
    return sorted(requests, key=lambda request: (request["start"], request["id"]))


def log_of(requests):
    lines = []
    for request in requests:
        start = request["start"]

        def span(id, parent, service, name, begins, length, request=request, start=start):
            times = {"start": iso(start + timedelta(milliseconds=begins))}
            times["end"] = iso(start + timedelta(milliseconds=begins + length))
            ids = {"trace_id": request["id"], "span_id": id, "parent_id": parent}
            return ids | {"service": service, "name": name} | times

        lines.append(span("a", None, "web", f"GET {request['path']}", 0, request["length"]))
        begins = 1
        for index, length in enumerate(request["pay"]):
            lines.append(span(f"p{index}", "a", "pay", "charge", begins, length))
            begins += length
        event = {"trace_id": request["id"], "time": iso(start + timedelta(milliseconds=1))}
        lines.append(
            event | {"span_id": "a", "service": "web", "msg": "Hello", "customer": request["customer"]}
        )
        if request["fails"]:
            message = f"{TRACEBACK}'umbrella' in cart {request['id']}"
            lines.append(event | {"span_id": "p0", "service": "pay", "level": "error", "msg": message})
    return "".join(json.dumps(line) + "\n" for line in lines)


def drawn_filters(rng, requests):
    """Returns some filters, and a test of a request for each."""
    edge, length = rng.choice(requests)["start"], rng.choice(requests)["length"]
    choices = [
        ({"since": iso(edge)}, lambda request: request["start"] >= edge),
        ({"until": edge}, lambda request: request["start"] < edge),
        ({"since": "14:00"}, lambda request: request["start"] >= TWO),
        (
            {"until": "15:02", "timezone": "Europe/Paris"},
            lambda request: request["start"] < TWO + timedelta(minutes=2),
        ),
        ({"service": "pay"}, lambda request: request["pay"]),
        ({"name": "GET /orders/{id}"}, lambda request: request["path"] != "/checkout"),
        ({"name": "*/check*"}, lambda request: request["path"] == "/checkout"),
        ({"errors": True}, lambda request: request["fails"]),
        ({"slower": f"{length}ms"}, lambda request: request["length"] > length),
        ({"grep": "UMBRELLA"}, lambda request: request["fails"]),
        ({"grep": "service"}, lambda request: False),
        ({"where": "customer=Bo"}, lambda request: request["customer"] == "Bo"),
        (
            {"where": ["customer=7", "service=pay"]},
            lambda request: request["customer"] == 7 and request["pay"],
        ),
    ]
    for first in choices:
        second = rng.choice([choice for choice in choices if choice[0].keys().isdisjoint(first[0])])
        yield first[0], [first[1]]
        if "timezone" not in first[0] | second[0]:
            yield first[0] | second[0], [first[1], second[1]]


def check_filters(location, requests, rng):
    for filters, tests in drawn_filters(rng, requests):
        chosen = [request for request in requests if all(test(request) for test in tests)]
        assert [trace.id for trace in streamer.find(location, **filters)] == [
            request["id"] for request in chosen
        ]
        found = streamer.summary(location, **filters)
        failed = [request for request in chosen if request["fails"]]
        own_times = {
            "web": sum(request["web"] for request in chosen),
            "pay": sum(sum(request["pay"]) for request in chosen),
        }
        assert {service.service: service.self_us / 1000 for service in found.services} == +Counter(own_times)
        assert sum(period.traces for period in found.periods) == found.traces == len(chosen)
        assert sum(period.failed_traces for period in found.periods) == len(failed)
        assert [(cause.count, cause.example) for cause in found.causes] == [
            (len(failed), last["id"]) for last in failed[-1:]
        ]


@pytest.mark.parametrize("kernel", ["compiled", "python"])
@pytest.mark.parametrize("output", [None, "out.jsonl", "out.jsonl.gz", "out.parquet", "out/"])
def test_filters_on_logs_and_files(output, kernel, monkeypatch):
    monkeypatch.setenv("STREAMER_KERNEL", kernel)
    monkeypatch.setattr("streamer.results.answers.BLOCK_BYTES", 5000)
    rng = random.Random(f"{output} {kernel}")
    requests = drawn_requests(rng)
    Path("a.log").write_text(log_of(requests))
    if output:
        run_traces("a.log", output=output, keep="customer")
    check_filters(output or "a.log", requests, rng)


def test_filters_on_databases(db):
    rng = random.Random(0)
    requests = drawn_requests(rng)
    Path("a.log").write_text(log_of(requests))
    run_traces("a.log", output=db.url, keep="customer")
    check_filters(db.url, requests, rng)


def test_a_key_that_is_lacking_is_not_taken_for_no_match():
    Path("a.log").write_text(log_of(drawn_requests(random.Random(0))))
    run_traces("a.log")
    assert "--keep customer" in cli("find", "out.jsonl", "--where", "customer=ann", status=1).stderr
    assert 'has the key "client"' in cli("summary", "a.log", "--where", "client=ann", status=1).stderr
    assert cli("find", "a.log", "--where", "customer=nobody").stdout == b""


@pytest.mark.parametrize("filters", [{"since": "2pm"}, {"until": "25:00"}, {"slower": "500"}, {"where": "a"}])
def test_a_faulty_filter_is_named(filters):
    with pytest.raises(UsageError, match=f"--{next(iter(filters))}"):
        streamer.summary("absent.log", **filters)


def test_an_age_counts_from_now():
    requests = drawn_requests(random.Random(0), count=2)
    for request, minutes in zip(requests, (20, 10), strict=True):
        request["start"] = datetime.now(UTC) - timedelta(minutes=minutes)
    Path("a.log").write_text(log_of(requests))
    assert [trace.id for trace in streamer.find("a.log", since="15m")] == [requests[1]["id"]]
    assert len(list(streamer.find("a.log", since="1d"))) == 2


def test_find_prints_a_line_each_and_pipes_into_summary():
    requests = drawn_requests(random.Random(1))
    Path("a.log").write_text(log_of(requests))
    failed = [request for request in requests if request["fails"]]
    first, *_ = lines = cli("find", "a.log", "--errors").stdout.decode().splitlines()
    assert (len(lines), first.split()[:4]) == (
        len(failed),
        [iso(failed[0]["start"]), str(failed[0]["length"]), "ms", failed[0]["id"]],
    )
    assert "ERROR in pay charge: KeyError: 'umbrella'" in first
    text = cli("summary", input=cli("find", "a.log", "--errors", "--json").stdout).stdout.decode()
    assert f"{len(failed)} × KeyError: 'umbrella' in cart # at pay.py:34" in text


@pytest.mark.parametrize("followed", ["a.log", "out.jsonl"])
def test_find_follows_and_keeps_no_state(followed):
    requests = [
        request | {"fails": True, "pay": [1], "length": 9} for request in drawn_requests(random.Random(0), 99)
    ]

    def add(request):
        Path("new.log").write_text(log_of([request]))
        append(followed, log_of([request]) if followed == "a.log" else cli("-q", "new.log").stdout.decode())

    add(old := requests.pop())
    with (
        open("found", "wb") as found,
        subprocess.Popen([*COMMAND, "find", followed, "--errors", "--follow"], stdout=found) as finding,
    ):
        # It is not known when the watch has begun, so requests are added until one is found.
        def has_found_one():
            add(requests.pop())
            time.sleep(0.3)
            return Path("found").read_text()

        try:
            text = wait_for(has_found_one)
        finally:
            finding.send_signal(signal.SIGINT)
    assert ("umbrella" in text, f" {old['id']} " in text) == (True, False)
    assert files_here() == sorted([followed, "found", "new.log"])


def test_a_followed_trace_is_filtered_with_its_earlier_parts():
    early = read(event(1, "request from 10.0.0.7"))
    late = read(event(15, "gave up", level="error"))
    selection = Filters(errors=True, grep="10.0.0.7").selection(last_start=lambda: None)
    recent = RecentTrees()
    lines = [json.dumps(part, separators=(",", ":")).encode() + b"\n" for part in early + late]
    assert [len(matches_in(recent.joined(line), selection)) for line in lines] == [0, 1]


@pytest.mark.parametrize("asked", ["app.log", "out.jsonl"])
@pytest.mark.parametrize("level", ["WARNING", "warn", "40"])
def test_a_level_matches_in_any_spelling(level, asked):
    read(event(1, "slow", level="WARNING"), event(2, "fine", trace="other"))
    assert streamer.summary(asked, where=f"level={level}").traces == 1


def test_text_that_is_only_in_another_key_is_not_silently_missed():
    read(span("a", 1, 2, customer="umbrella", name="GET /"))
    assert "--where KEY=VALUE" in cli("find", "app.log", "--grep", "umbrella").stderr
    assert "--where" not in cli("find", "app.log", "--grep", "get", "--errors").stderr
    assert streamer.summary("app.log", grep="umbrella", keep="customer").traces == 1


def test_a_cause_shows_only_what_its_failures_share():
    orders = [17, 18, 17]
    read(
        *(
            event(at, f"order {order} got 502", trace=f"t{at}", level="error")
            for at, order in enumerate(orders)
        )
    )
    assert [(cause.count, cause.cause) for cause in streamer.summary("app.log").causes] == [
        (3, "order # got 502")
    ]


def test_a_stack_trace_at_the_level_info_gives_the_cause():
    read(
        span("a", 1, 2, status=502),
        event(2, "request errored\nError: no bank\n    at pay (/srv/pay.js:12:3)", "a"),
    )
    assert streamer.summary("app.log").causes[0].cause == "request errored: Error: no bank at pay.js:12"


def compared(seed, change):
    Path("a.log").write_text(log_of(drawn_requests(random.Random(seed), 400, change)))
    return streamer.compare("a.log", at="14:00")


def slow_down(request):
    request["pay"] = [2 * length for length in request["pay"]]


def slow_down_a_few(request):
    request["pay"] = [length + 900 * (request["start"].microsecond % 8000 == 0) for length in request["pay"]]


def call_more_often(request):
    request["pay"] *= 3


def fail_more_often(request):
    request["fails"] = request["customer"] == "ann"


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (slow_down, "own time"),
        (slow_down_a_few, "own time"),
        (call_more_often, "calls"),
        (fail_more_often, "errors"),
    ],
)
def test_compare_finds_a_planted_regression(change, what):
    firsts = [first for seed in range(20) for first in compared(seed, change).changes[:1]]
    assert (
        sum((first.service, first.name) == ("pay", "charge") and what in first.what for first in firsts) >= 19
    )


def test_compare_reports_no_noise():
    assert sum(bool(compared(seed, None).changes) for seed in range(20)) <= 1


def test_compare_names_the_routes_that_are_too_rare_to_judge():
    requests = drawn_requests(random.Random(0), 400)
    for request in requests[:4] + requests[-40:]:
        request["path"] = "/refund"
    Path("a.log").write_text(log_of(requests))
    rare_routes = streamer.compare("a.log", at="14:00").rare_routes
    assert [(route.service, route.name) for route in rare_routes] == [("web", "GET /refund")]
    printed = cli("compare", "a.log", "--at", "14:00").stdout
    assert printed.endswith(b"in too few traces for their times to be compared\nweb GET /refund\n")
    assert compared(0, None).rare_routes == []


def test_compare_takes_two_inputs_and_names_new_causes():
    rng = random.Random(0)
    before = [request | {"fails": False} for request in drawn_requests(rng, 300)]
    after = [request for request in drawn_requests(rng, 600, slow_down) if request["start"] >= TWO]
    Path("a.log").write_text(log_of(before))
    Path("b.log").write_text(log_of(after))
    found = json.loads(cli("compare", "a.log", "b.log", "--json").stdout)
    added = [sum(sum(request["pay"]) for request in side) / len(side) for side in (before, after)]
    assert found["changes"][0]["added_us"] == round(1000 * (added[1] - added[0]))
    assert [cause["count"] for cause in found["new_causes"]] == [sum(request["fails"] for request in after)]
    assert b"pay charge: own time" in cli("compare", "a.log", "b.log").stdout
    assert "BEFORE AFTER" in cli("compare", "a.log", status=2).stderr
    with pytest.raises(StreamerError, match="no chosen trace starts before 2026-03-14T09:00:00Z"):
        streamer.compare("a.log", at="9:00")


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("GET /orders/8812/items/3?full=1", "GET /orders/{id}/items/{id}"),
        ("GET /v2/oauth2/9f2c41d7-0000-4000-8000-00000000abcd", "GET /v2/oauth2/{id}"),
        ("GET /users/ann@example.com/files/ord_1234.pdf", "GET /users/{id}/files/{id}.pdf"),
        ("GET /feed/s3/facade HTTP/2", "GET /feed/s3/facade HTTP/2"),
        ("shop.Cart/Add", "shop.Cart/Add"),
    ],
)
def test_routes(name, route):
    assert route_of(name) == route


def call(service, start, end, *calls, **keys):
    """Makes a call of a tree. Its times are seconds after two o'clock, and one that is an int has no fraction."""
    times = [
        (TWO + timedelta(seconds=time)).isoformat(
            timespec="seconds" if isinstance(time, int) else "microseconds"
        )
        for time in (start, end)
    ]
    return {"start": times[0], "end": times[1], "service": service, "span": "s", **keys, "calls": list(calls)}


CLOCKS = {  # a tree, its length and its root's own time in milliseconds, and how many calls are skewed
    "an early clock": (call("web", 5.0, 5.1, call("db", 2.0, 2.04), call("db", 2.05, 2.09)), 100, 20, 2),
    "a late server": (call("web", 5.0, 5.1, call("pay", 8.0, 8.09, call("pay", 8.01, 8.02))), 100, 10, 1),
    "a job that outlives its root": (call("web", 0.0, 0.2, call("worker", 100.0, 101.0)), 101_000, 200, 0),
    "a short late job": (call("web", 0.0, 0.2, call("worker", 0.5, 0.55)), 550, 200, 0),
    "a rounded start": (call("web", 1.0, 1.1, call("db", 0.999, 1.009)), 100, 90, 0),
    "a proxy's whole seconds": (call("nginx", 6.6, 7, call("web", 7.605, 7.995, detached=True)), 400, 10, 0),
    "a child's whole seconds": (call("web", 7.5, 7.9, call("nginx", 6.7, 7, detached=True)), 400, 100, 0),
}


@pytest.mark.parametrize("kernel", ["compiled", "python"])
@pytest.mark.parametrize("case", CLOCKS)
def test_clocks_are_allowed_for(case, kernel, monkeypatch):
    monkeypatch.setenv("STREAMER_KERNEL", kernel)
    root, length, own_time, skewed = CLOCKS[case]
    Path("t.jsonl").write_bytes(as_lines([{"id": "t", "root": root}]))
    found = streamer.summary("t.jsonl")
    [service] = [service for service in found.services if service.service == root["service"]]
    assert (found.slowest[0].duration_us / 1000, service.self_us / 1000, found.skewed_calls) == (
        length,
        own_time,
        skewed,
    )
    assert streamer.waterfall(streamer.show("t", "t.jsonl")).count("skewed") == skewed
    assert len(found.edges_by_time) == ("whole seconds" in case) != len(found.edges) or len(found.edges) == 2


def test_a_start_that_was_cut_to_the_second_is_made_good():
    root, *_ = CLOCKS["a proxy's whole seconds"]
    Path("t.jsonl").write_bytes(as_lines([{"id": "t", "root": root}]))
    assert [streamer.summary("t.jsonl", **{key: "14:00:07.5"}).traces for key in ("since", "until")] == [1, 0]


def test_show_folds_marks_the_critical_path_and_takes_the_start_of_an_id():
    queries = [call("db", n / 10, n / 10 + 0.05 + 0.01 * (n == 7), name=f"GET /rows/{n}") for n in range(80)]
    root = call("web", 0.0, 8.0, call("cache", 0.0, 1.92), *queries)
    Path("t.jsonl").write_bytes(as_lines([{"id": "9f2c41", "root": root}, {"id": "9f2d", "root": root}]))
    drawn = streamer.waterfall(streamer.show("9F2C", "t.jsonl")).splitlines()
    assert [" ".join(line.split()[1:]) for line in drawn[2:]] == [
        "8 s web",
        "3.95 s 79 more × db GET /rows/{id}",
        "1.92 s cache",
        "60 ms db GET /rows/7",
    ]
    assert [line.split()[0][0] for line in drawn[2:]] == ["█", "█", "▒", "█"]
    assert cli("show", "9f2c", "t.jsonl", "--all").stdout.count(b"\n") == 84
    assert "several traces start with" in cli("show", "9f2", "t.jsonl", status=1).stderr


def test_periods_widen_with_the_input(monkeypatch):
    monkeypatch.setattr("streamer.results.answers.BLOCK_BYTES", 500)
    starts = [3.0 * n for n in range(1000)]
    traces = [
        {"id": f"t{start}", "root": call("web", start, start + 0.001 * (start % 60 + 1))} for start in starts
    ]
    Path("t.jsonl").write_bytes(as_lines(traces))
    found = streamer.summary("t.jsonl")
    assert (found.period_us, found.periods[1].start) == (60_000_000, "2026-03-14T14:01:00Z")
    assert [(period.traces, period.p95_us) for period in found.periods] == [(20, 55_000)] * 50
    assert streamer.summary(FIXTURES / "shop.log", errors=True).periods == []
