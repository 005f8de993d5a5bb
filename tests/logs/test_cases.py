"""Each log in fixtures/cases gives its answer: one-shot, followed and on a cluster."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import streamer
from streamer import TracesJob
from tests.contract import conftest as contract
from tests.contract.destinations import JsonFolder, each
from tests.contract.runners import put
from tests.logs.writing import calls
from tests.running import FIXTURES

CASES = FIXTURES / "cases"
JAVA_STACK = "charge failed\njava.io.IOException: closed\n\tat shop.Bank.charge(Bank.java:41)"
GO_STACK = "main.charge\n\t/app/main.go:41"

cluster, destination, runner = contract.cluster, contract.destination, contract.runner


def put_case(name):
    for path in [CASES / name, *(CASES / name).rglob("*")]:
        if path.is_file():
            put(str(path.relative_to(CASES)), path.read_bytes())


@pytest.fixture
def roots(runner):
    """Reads a case that has no rejects, and gives the root of each trace, in the order of their ids."""

    def read(name, unrelated=0, **options):
        put_case(name)
        outcome = runner.run(TracesJob, JsonFolder(), **options)
        assert outcome.counts["rejected"] == ({"unrelated": unrelated} if unrelated else {})
        return [trace["root"] for trace in sorted(outcome.tables["traces"], key=lambda trace: trace["id"])]

    return read


def moment(text):
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC)


def on_14_march(clock):
    return moment(f"2026-03-14T{clock}")


def milliseconds(call):
    return (moment(call["end"]) - moment(call["start"])) / timedelta(milliseconds=1)


def failed(call):
    return call.get("error", False)


def messages(call):
    return [event["message"] for event in call.get("events", ())]


def words(call):
    """All that a call says, whether in its name or in its events."""
    return "\n".join([call.get("name", ""), *messages(call)])


@pytest.mark.parametrize(
    ("name", "unrelated", "web", "pay"),
    [
        ("kubectl-prefix.log", 0, "calling payments", "charge failed"),
        ("compose-named.log", 0, "request completed", "charge failed"),
        ("compose-up.log", 1, "request completed", "charge failed"),
        ("compose-ts.log", 0, "request completed", "failed\njava.lang.IllegalStateException: boom"),
    ],
)
def test_a_prefix_names_the_service(roots, name, unrelated, web, pay):
    [root] = roots(name, unrelated)
    found = [(call["service"], words(call).strip()) for call in calls(root) if call["service"]]
    assert found == [("web", web), ("pay", pay)]


@pytest.mark.parametrize(
    ("name", "start", "duration", "is_failed", "text"),
    [
        ("envoy-kubectl-timestamps.log", "14:00:00", 40, True, "GET /cart"),
        ("shipper-json-in-string.jsonl", "14:00:00.020", 480, True, "charge failed"),
        ("elasticdump.jsonl", "14:00:00.020", 480, True, "charge failed"),
        ("lambda-cloudwatch.csv", "14:00:00", 200, True, "card declined"),
        ("haproxy.log", "14:00:00", 3000, True, "POST /pay"),
        ("alb.log", "14:00:00", 3000, True, "POST /pay"),
        ("nginx-rt.log", "14:00:00.500", 2500, False, "POST /pay"),
        ("nginx-msec.jsonl", "09:00:01.050", 900, False, "GET /a"),
        ("caddy.jsonl", "14:00:00.020", 480, True, "POST /pay"),
        ("traefik-502.log", "09:00:00", 24.534, True, "GET /cart"),
        ("k8s-audit.jsonl", "14:00:00", 2000, True, "list /api/v1/pods"),
        ("logstash-access.jsonl", "09:00:00.020", 480, False, "GET /a"),
        ("gcp-request-time-is-start.json", "14:00:00", 5000, False, "cart loaded"),
        ("negative-duration.jsonl", "14:00:00", 700, True, "db down"),
        ("tempo-v2.json", "09:00:00", 100, False, "GET /"),
    ],
)
def test_a_log_of_one_call(roots, name, start, duration, is_failed, text):
    [call] = roots(name)
    assert (moment(call["start"]), milliseconds(call)) == (on_14_march(start), duration)
    assert (failed(call), call["calls"], call.get("inferred")) == (is_failed, [], None)
    assert text in words(call).splitlines()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cloudwatch-events.json", [(True, ["boom"])]),
        ("concatenated.json", [(False, ["one"]), (True, ["two"]), (False, ["three"])]),
        ("cri-stack-interleaved.log", [(True, [JAVA_STACK]), (False, ["other request"])]),
        ("syslog-stack.log", [(True, [JAVA_STACK])]),
        ("cri-split-at-rotation", [(True, ["start", "start", "charge failed badly"])]),
        ("spring-kafka-thread.log", [(True, ["charge failed"])]),
        ("serilog-template.jsonl", [(True, ["Order 42 refused for acme"])]),
        ("gcp-time.jsonl", [(False, ["a", "b"])]),
        ("gelf.log", [(True, ["charge failed", "ok"])]),
        ("numeric-level-is-error.jsonl", [(False, ["cache warmed"])]),
    ],
)
def test_the_failure_and_the_messages_of_each_trace(roots, name, expected):
    assert [(failed(root), messages(root)) for root in roots(name)] == expected


def test_an_export_of_logs_is_read_by_its_columns(roots):
    [root] = roots("log-export.csv")
    assert (root["service"], failed(root)) == ("shop-payment-service", True)


def test_an_export_of_spans_is_read_by_its_columns(roots):
    [root] = roots("spans-export.csv")
    assert (root["name"], [call["name"] for call in root["calls"]]) == ("GET /cart", ["SELECT"])


def test_an_export_with_american_times(roots):
    [root] = roots("azure-us-time.csv", id="Id=([0-9a-f-]{36})")
    assert (moment(root["end"]), failed(root)) == (on_14_march("14:00:00"), True)


def test_a_message_that_the_journal_left_out_is_a_reject(runner):
    put_case("journal-null.json")
    outcome = runner.run(TracesJob, JsonFolder())
    [(line, message)] = outcome.rejected("line", "message")
    assert (line, outcome.counts["traces"]) == (2, 1)
    assert "journalctl --all" in message


def test_rails_requests_have_their_routes_and_exceptions(roots):
    cart, stock = roots("rails-production.log")
    assert (cart["name"], milliseconds(cart), failed(cart)) == ("GET /cart", 50, True)
    assert (stock["name"], milliseconds(stock), failed(stock)) == ("GET /stock", 20, True)
    for text in ("KeyError (key not found: :sku)", "cart.rb:3:in `fetch'", "carts_controller.rb:9:in `show'"):
        assert text in words(cart)


def test_herokus_router_is_one_service(roots):
    found = roots("heroku-router.log")
    assert [(milliseconds(call), failed(call)) for call in found] == [(840, False), (17, True)]
    assert len({call["service"] for call in found}) == 1


def test_envoy_fails_by_a_reset_and_by_a_grpc_status(roots):
    assert list(map(failed, roots("envoy.jsonl"))) == [True, True]


def test_ecs_events_have_their_times_and_outcomes(roots):
    first, second = roots("ecs.jsonl")
    assert (moment(first["start"]), milliseconds(first)) == (on_14_march("09:00:00"), 2000)
    assert (failed(first), failed(second)) == (False, True)


def test_datadogs_status_is_a_level_and_its_duration_is_in_nanoseconds(roots):
    first, second = roots("datadog-std.jsonl")
    assert (failed(first), failed(second), milliseconds(second)) == (True, False, 250)


def test_a_subsegment_is_a_call_and_the_cause(roots):
    [root] = roots("xray-segment.jsonl")
    assert [(call["name"], failed(call)) for call in calls(root)] == [("GET /cart", True), ("db", True)]
    [head] = streamer.summary("out").failed
    assert head.cause.split()[-1] == "db"


def test_levels_of_many_scales(roots):
    found = {messages(root)[0]: failed(root) for root in roots("levels.jsonl")}
    errors = ["slog custom fatal", "otel number only", "structlog", "gcp numeric ERROR"]
    others = ["gcp numeric NOTICE", "gcp numeric WARNING", "zap span"]
    assert [message for message in errors + others if found[message]] == errors


def test_a_capitalised_level_counts_and_a_word_of_the_message_does_not(roots):
    [root] = roots("level-capitalised.log")
    assert [event["level"] for event in root["events"]] == ["info", "error"]
    assert failed(root)


REASONS = {  # what each trace that has a reason must say, by its place in the order of ids
    "zap.jsonl": {0: ["card declined", GO_STACK], 1: ["card declined"]},
    "otel-go.json": {0: ["boom"]},
    "jaeger-reason.json": {0: ["card declined"]},
    "zipkin-reason.json": {0: ["connection refused"]},
    "otlp-reason.json": {0: ["card declined by bank", "TimeoutError", "bank timed out", GO_STACK]},
    "otlp-logs.json": {2: ["IOError", "disk full"]},
    "levels.jsonl": {
        3: ["ECONNRESET"],
        8: ["ValueError"],
        10: ["dial tcp: refused"],
        11: ["card declined", GO_STACK],
        12: ["card declined"],
    },
}


@pytest.mark.parametrize("name", REASONS)
def test_the_reason_for_a_failure_is_in_the_tree(roots, name):
    found = roots(name)
    for index, reasons in REASONS[name].items():
        assert failed(found[index])
        assert [reason for reason in reasons if reason not in words(found[index])] == []


@each("endpoint")
@pytest.mark.parametrize("name", REASONS)
def test_the_reason_for_a_failure_is_sent_as_otlp(runner, destination, name):
    put_case(name)
    sent = json.dumps(runner.run(TracesJob, destination).tables)
    lines = [line.strip() for reasons in REASONS[name].values() for line in "\n".join(reasons).splitlines()]
    assert [line for line in lines if line not in sent] == []


def test_a_status_of_ok_is_no_error_whatever_else_the_span_has(roots):
    [root] = roots("otlp-reason.json")
    assert {call["name"]: failed(call) for call in root["calls"]} == {"retried ok": False, "handled": False}


def test_otlp_logs_fail_from_severity_17_and_have_ids_in_any_place(roots):
    assert list(map(failed, roots("otlp-logs.json"))) == [True, True, True, False, False, False]


def test_a_time_of_0_is_unset(roots):
    [root] = roots("otlp-end-zero.json")
    assert list(map(milliseconds, calls(root))) == [100, 0, 0]
    [web] = streamer.summary("out").services
    assert (web.calls, web.p50_us, web.max_us) == (3, 100_000, 100_000)


def test_a_duration_that_wrapped_around_is_negative(roots):
    [root] = roots("jaeger-wrapped-duration.json")
    found = [(call["name"], milliseconds(call)) for call in calls(root)]
    assert found == [("GET /", 100), ("query", -0.066), ("sub", 0.5)]
    [db] = [service for service in streamer.summary("out").services if service.service == "db"]
    assert (db.calls, db.p50_us, db.max_us) == (2, 500, 500)


def test_the_logs_time_counts_and_not_the_viewers(roots):
    [root] = roots("two-times.log")
    assert (moment(root["start"]), milliseconds(root)) == (on_14_march("07:00:07.068"), 900)
    assert messages(root) == ["one", "two"]


def test_a_repeated_hour_is_settled_by_the_order_of_the_file(roots):
    [root] = roots("dst-fall-back.log", timezone="Europe/Paris")
    assert (milliseconds(root), messages(root)) == (200, ["start", "end"])


def test_a_patterns_word_boundary_is_pythons(roots):
    assert len(roots("boundary.log", pattern=r"(?P<time>\S+) id=(?P<trace>\w+)\b")) == 2
