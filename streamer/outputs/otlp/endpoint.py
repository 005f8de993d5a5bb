"""Posting traces to an OTLP/HTTP endpoint, at least once."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import httpx
import msgspec

from streamer.errors import UsageError
from streamer.http_client import Link, RetryError, describe, open_session, retry_after
from streamer.job import Job
from streamer.names import is_url
from streamer.outputs.otlp.encoder import merged

_REQUEST_BYTES = 1 << 20
_RETRYABLE = (429, 502, 503, 504)  # The protocol forbids trying again after any other.


class _Partial(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    error_message: str = ""


class _Reply(msgspec.Struct, rename="camel"):
    partial_success: _Partial | None = None
    message: str = ""


class Verdict(NamedTuple):
    """What the endpoint did not take."""

    refused: list[tuple[int, str]]  # whole traces, by index
    # A request's first trace, and how many of its spans: it never says which.
    dropped: list[tuple[int, int, str]]


class Endpoint:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def post(self, traces: Sequence[bytes]) -> Verdict:
        verdict, first, size = Verdict([], []), 0, 0
        for index, trace in enumerate(traces, 1):
            if (size := size + len(trace)) >= _REQUEST_BYTES or index == len(traces):
                await self._post(traces, first, index, verdict)
                first, size = index, 0
        return verdict

    async def _post(self, traces: Sequence[bytes], start: int, stop: int, verdict: Verdict) -> None:
        response = await self._link.persist(partial(self._attempt, merged(traces[start:stop])))
        try:
            reply = msgspec.json.decode(response.content, type=_Reply, strict=False)
        except msgspec.DecodeError:
            reply = _Reply()
        if response.status_code == 413 and stop - start > 1:
            await self._post(traces, start, middle := (start + stop) // 2, verdict)
            await self._post(traces, middle, stop, verdict)
        elif response.status_code in (400, 413):
            why = f"{describe(response)}: {reply.message[:500]}".rstrip(": ")
            verdict.refused.extend((index, why) for index in range(start, stop))
        elif not response.is_success or "html" in response.headers.get("content-type", ""):
            raise self._link.failure(
                "it answers with a web page" if response.is_success else describe(response)
            )
        elif (lost := reply.partial_success) and lost.rejected_spans > 0:
            where = f"the request of {stop - start} trace(s) that starts with this span"
            why = f"the endpoint dropped {lost.rejected_spans} span(s) of {where}: {lost.error_message[:500]}"
            verdict.dropped.append((start, lost.rejected_spans, why.rstrip(": ")))

    async def _attempt(self, body: bytes) -> httpx.Response:
        session = self._link.session
        headers = [*session.headers, (b"Content-Type", b"application/json")]
        response = await session.client.post(self._link.url, content=body, headers=headers)
        if response.status_code in _RETRYABLE:
            raise RetryError(describe(response), retry_after(response))
        return response


@asynccontextmanager
async def open_endpoint(job: Job) -> AsyncIterator[Endpoint]:
    if job.header and any(map(is_url, job.input)):
        raise UsageError("--header would go to the input's server and to the output's; run two jobs")
    async with open_session(job) as session:
        yield Endpoint(session.link(job.output).for_posting())
