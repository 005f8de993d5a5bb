"""The keys that loggers use, in one table, and finding their values in a record.

Case and the marks `_ - @` do not matter, and a dot leads into an object or is part of a key. Earlier keys win.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

# A duration's key may end in `:UNIT`, where its producer has documented that.
KEYS = {
    "trace": """trace_id trace.id context.trace_id otelTraceID otel.trace_id dd.trace_id @tr
        logging.googleapis.com/trace X-B3-TraceId span_context.trace_id span.trace_id xray_trace_id
        x-amzn-trace-id trace""",
    "traceparent": "traceparent http_traceparent",
    "request": """request_id req_id x-request-id http_x_request_id req.id request.id http.request.id
        http.request_id correlation_id x-correlation-id aws_request_id function_request_id""",
    "span": """span_id span.id context.span_id otelSpanID otel.span_id dd.span_id @sp logging.googleapis.com/spanId
        X-B3-SpanId span_context.span_id transaction.id""",
    "caller": "parent_id parent.id parent_span_id @ps X-B3-ParentSpanId parent.span_id",
    "service": """service service.name resource.attributes.service.name resource.service.name otelServiceName
        dd.service serviceContext.service resource.labels.service_name resource.labels.container_name
        application application_name app app_name kubernetes.container_name""",
    "start": "start start_time @st started_at start_timestamp",
    "end": "end end_time ended_at finished_at end_timestamp",
    "time": """@timestamp timestamp time ts @t asctime datetime time_iso8601 time_local msec date t
        record.time.timestamp timeMillis instant.epochSecond observed_timestamp""",
    "duration": """event.duration:ns responseTime:ms request_time:s httpRequest.latency duration elapsed latency
        took dur response_time""",
    "level": "level log.level severity_text severity levelname @l lvl loglevel level_name record.level.name",
    "message": "message msg @m RenderedMessage event body textPayload @mt MessageTemplate record.message log",
    "stack": "stack_trace exception exc_info @x error.stack_trace err.stack error.stack stack exception.stacktrace",
    "name": "span_name operation_name operation transaction.name",
    "own name": "name",  # a span's, a logger's or a program's
    "kind": "kind span.kind",
    "error": "error err error.message err.message error.type err.type record.exception.value",
    "status": """status.status_code http.response.status_code http.status_code status_code res.statusCode
        httpRequest.status response_code http_status status status.code otel.status_code event.outcome""",
    "method": "http.request.method http.method req.method RequestMethod httpRequest.requestMethod method",
    "path": """http.route route url.path req.url RequestPath httpRequest.requestUrl request_uri path uri request""",
    "events": "events",
}
ROLES = tuple(KEYS)
# Objects whose keys count as the record's own, though they come after those.
_WRAPPERS = """context ctx mdc contextMap fields attributes properties extra labels jsonPayload headers req.headers
    request.headers request_headers metadata meta span state scope record.extra data"""
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}
_WRAPPED = 1000  # added to a rank
_MOST_PLANS = 4096


class Key(NamedTuple):
    rank: int
    role: int  # an index into ROLES
    path: str
    unit: str | None = None


class _Plan(NamedTuple):
    """For one object with certain keys."""

    leaves: list[tuple[str, Key, int]]
    inner: list[tuple[str, tuple[str, str, int]]]


def _plain(key: str) -> str:
    """Serilog's short keys need their mark."""
    return key.lower() if len(key) <= 3 and key.startswith("@") else re.sub(r"[-_@.]", "", key).lower()


def unit_in(key: str) -> str | None:
    """As in took_ms and elapsedMillis."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", key)
    return _UNITS.get(words[-1].lower()) if len(words) > 1 else None


@lru_cache(maxsize=1)
def _table() -> tuple[dict[str, Key], set[str], set[str]]:
    """The keys by their plain spellings, the objects that lead to some, and the wrappers."""
    known: dict[str, Key] = {}
    leading = set()
    for role, keys in enumerate(KEYS.values()):
        for rank, spelled in enumerate(keys.split()):
            path, _, unit = spelled.partition(":")
            known.setdefault(_plain(path), Key(rank, role, path, unit or None))
            leading |= {_plain(path[: dot.start()]) for dot in re.finditer(r"\.", path)}
    for word in (
        "duration",
        "elapsed",
        "latency",
        "took",
        "dur",
        "responsetime",
        "requesttime",
        "elapsedtime",
        "timetaken",
    ):
        known |= {
            word + ending: Key(-1, ROLES.index("duration"), word, unit)
            for ending, unit in _UNITS.items()
            if ending != "s"
        }
        known[f"{word}_s"] = Key(-1, ROLES.index("duration"), word, "s")
    return known, leading, set(map(_plain, _WRAPPERS.split()))


_plans: dict[tuple[object, ...], _Plan] = {}


def _plan(record: Mapping[str, Any], prefix: str, path: str, penalty: int) -> _Plan:
    known, leading, wrappers = _table()
    plan = _Plan([], [])
    for key in record:
        plain = prefix + _plain(key)
        found = known.get(f"{plain[:-1]}_s") if key.endswith("_s") else None
        if found := found or known.get(plain):
            # Only pino's own spelling is sure to be milliseconds.
            unit = None if plain == "responsetime" and key != "responseTime" else found.unit
            plan.leaves.append((key, Key(found.rank + penalty, found.role, path + key, unit), found.role))
        if plain in leading:
            plan.inner.append((key, (plain, f"{path}{key}.", penalty)))
        if plain in wrappers and penalty < 3 * _WRAPPED:
            plan.inner.append((key, ("", f"{path}{key}.", penalty + _WRAPPED)))
    if len(_plans) >= _MOST_PLANS:
        _plans.clear()
    _plans[prefix, path, *record] = plan
    return plan


def gather(
    record: Mapping[str, Any], values: list[Any], keys: list[Any], at: tuple[str, str, int] = ("", "", 0)
) -> None:
    """Fills in, for each role, the value that is not empty and has the best Key."""
    leaves, inner = _plans.get((at[0], at[1], *record)) or _plan(record, *at)
    for name, key, role in leaves:
        value = record[name]
        if value is None or value == "" or value == "-" or type(value) is dict:
            continue
        if keys[role] is None or key < keys[role]:
            values[role], keys[role] = value, key
    for name, below in inner:
        if type(value := record[name]) is dict:
            gather(value, values, keys, below)


def lookup(record: Mapping[str, Any], key: str) -> Any:
    """By a key just as the user gave it."""
    if key in record:
        return record[key]
    at = -1
    while (at := key.find(".", at + 1)) > 0:
        inner = record.get(key[:at])
        if isinstance(inner, dict) and (value := lookup(inner, key[at + 1 :])) is not None:
            return value
    return None


def paths_in(record: Mapping[str, Any]) -> Sequence[str]:
    inner = {
        key: [f"{key}.{own}" for own in value] for key, value in record.items() if isinstance(value, dict)
    }
    return [path[:60] for key in record for path in inner.get(key, [key])]
