"""Other people's logs, with no flags, under every runner."""

import json

import pytest

from streamer import TracesJob
from tests.contract.destinations import each
from tests.contract.runners import put
from tests.running import public_data

SAMPLES = {  # the records and the traces of each
    **{f"logs/zipkin/{name}*": (count, 1) for name, count in [("ascend", 8), ("envoy", 1), ("messaging-", 28), ("messaging2", 11), ("skew", 4), ("smart", 175)]},
    "logs/jaeger.json": (4, 1),
    "logs/otlp.jsonl": (4, 1),
    "logs/trainticket/*": (2435, 53),
    "logs/shop/otel-console-*.jsonl": (400, 100),
    "logs/shop/otel-console-pretty*": (200, 100),
    "logs/shop/structlog-*": (425, 100),
    "logs/shop/ecs-*": (200, 100),
    "logs/shop/pino-*": (200, 100),
    "logs/shop/nginx-ingress.log": (100, 100),
    "logs/shop/nginx-json.jsonl": (100, 100),
    "logs/shop/pods/*/*/*": (301, 83),
    **{f"faults/{name}*": (count, 1) for name, count in [("colour", 2), ("single-quote", 1), ("id-width", 2), ("zone-names", 3), ("split-cri", 2), ("split-docker", 2)]},
}  # fmt: skip
MARKS = {  # how often some text is in the trees
    "logs/zipkin/messaging2*": {'"caller"': 6},
    "logs/trainticket/*": {'"level": "error"': 2, '"message"': 2435, '"events"': 715},
    "logs/shop/structlog-*": {'"service": "structlog': 215, '"service": ""': 0},
    "logs/shop/otel-console-*.jsonl": {'"detached"': 50},
}


@each("folder")
@pytest.mark.parametrize("pattern", SAMPLES)
def test_a_sample_gives_its_answer(runner, destination, pattern):
    root = public_data("logs").parent
    for path in root.glob(pattern):
        put(str(path.relative_to(root)), path.read_bytes())
    outcome = runner.run(TracesJob, destination)
    counts, text = outcome.counts, json.dumps(outcome.tables)
    assert (counts["read"], counts["traces"], counts["rejected"]) == (*SAMPLES[pattern], {})
    assert {mark: text.count(mark) for mark in MARKS.get(pattern, ())} == MARKS.get(pattern, {})
