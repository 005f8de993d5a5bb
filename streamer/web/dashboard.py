"""The dashboard's page and the requests that it makes. It only ever pulls, so no browser can slow a job."""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from streamer.errors import StreamerError, UsageError
from streamer.job import CsvJob, Job, TracesJob
from streamer.names import display_name
from streamer.outputs.paths import open_written
from streamer.outputs.resolving import destination_of
from streamer.runners.daemon.status import Status
from streamer.web.guard import Guard
from streamer.web.monitor import monitor_routes, parse_listen, serving
from streamer.web.root import Form, Root
from streamer.web.run_registry import Run, RunRegistry, command_line, for_the_page
from streamer.web.samples import waterfall

DEFAULT_LISTEN = "127.0.0.1:8765"
_PAGE_ROWS = 50
_FORM_BYTES = 64 << 10
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS, "application/json")


class _Views:
    def __init__(self, registry: RunRegistry, root: Root) -> None:
        self._registry = registry
        self._root = root

    def routes(self) -> list[Route]:
        def route(path: str, view: Callable[[Request], Awaitable[Any]], method: str = "GET") -> Route:
            async def answer(request: Request) -> Response:
                try:
                    result = await view(request)
                except (StreamerError, ValueError) as error:
                    return _json({"error": for_the_page(error)}, 400)
                return result if isinstance(result, Response) else _json(result)

            return Route(path, answer, methods=[method])

        return [
            route("/", self.page),
            route("/api/choices", self.choices),
            route("/api/command", self.command, "POST"),
            route("/api/runs", self.runs),
            route("/api/runs", self.start, "POST"),
            route("/api/runs/{run:int}/cancel", self.cancel, "POST"),
            route("/api/runs/{run:int}/rows", self.rows),
            route("/api/runs/{run:int}/rejects", self.rejects),
            route("/api/runs/{run:int}/rejects.jsonl", self.download),
            route("/api/runs/{run:int}/traces", self.traces),
            route("/api/runs/{run:int}/traces/{serial:int}", self.trace),
            route("/api/logs", self.logs),
        ]

    async def page(self, request: Request) -> Response:
        """Its style and script are put inline, where they need no token of their own."""
        static, nonce = files("streamer.web") / "static", secrets.token_urlsafe()
        html = (static / "index.html").read_text("utf-8")
        for tag, name in (("style", "style.css"), ("script", "app.js")):
            html = html.replace(
                f"<!-- {name} -->", f'<{tag} nonce="{nonce}">{(static / name).read_text("utf-8")}</{tag}>'
            )
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
        )
        policy += "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        return HTMLResponse(html, headers=_HEADERS | {"Content-Security-Policy": policy})

    async def choices(self, request: Request) -> object:
        return {"jobs": list(self._registry.jobs), "files": await to_thread.run_sync(self._root.files)}

    async def command(self, request: Request) -> object:
        return {"command": command_line(self._job(await _form(request)))}

    async def runs(self, request: Request) -> object:
        return [{"id": id, **run.summary()} for id, run in self._registry.runs.items()]

    async def start(self, request: Request) -> object:
        job = self._job(form := await _form(request))
        if not form.job:
            await to_thread.run_sync(self._root.require_inside, job)
        if not form.confirmed and (paths := _at_risk(job)):
            return _json({"confirm": ", ".join(map(display_name, paths))}, 409)
        return {"id": self._registry.start(form.job or display_name(form.input), job)}

    async def cancel(self, request: Request) -> object:
        if not (scope := self._run(request).scope):
            raise UsageError("this job is the daemon's; stop that to end it")
        scope.cancel()
        return {}

    async def rows(self, request: Request) -> object:
        table, offset = request.query_params.get("table", ""), _offset(request)
        return self._run(request).samples.rows_page(table, offset, _PAGE_ROWS)

    async def rejects(self, request: Request) -> object:
        reason, offset = request.query_params.get("reason"), _offset(request)
        samples = self._run(request).samples
        kept = [r for own, some in samples.rejects.items() if reason in (own, "", None) for r in some]
        kept.sort(key=lambda reject: (reject.source, reject.line))
        return {
            "rejects": kept[offset : offset + _PAGE_ROWS],
            "kept": len(kept),
            "can_download": bool(kept and samples.rejects_path),
        }

    async def download(self, request: Request) -> Response:
        """All of them, from the rejects file."""
        path, reason = self._run(request).samples.rejects_path, request.query_params.get("reason")
        if not path or not os.path.isfile(path):
            raise UsageError("there is no rejects file yet")
        wanted = b',"reason":' + msgspec.json.encode(reason) if reason else b""

        def blocks() -> Iterator[bytes]:
            with open_written(path) as file:
                while lines := file.readlines(1 << 18):
                    yield b"".join(line for line in lines if wanted in line)

        headers = _HEADERS | {"Content-Disposition": 'attachment; filename="rejects.jsonl"'}
        return StreamingResponse(blocks(), headers=headers, media_type="application/x-ndjson")

    async def traces(self, request: Request) -> object:
        samples, search = self._run(request).samples, request.query_params.get("search", "").casefold()
        trees = [*reversed(samples.recent), *(sorted(samples.slowest, reverse=True) if search else ())]
        if request.query_params.get("order") == "slowest":
            trees = sorted([*samples.slowest, *(samples.recent if search else ())], reverse=True)
        found = {t.serial: t for t in trees if any(search in name.casefold() for name in (t.id, *t.services))}
        return [replace(tree, json=b"") for tree in list(found.values())[:100]]

    async def trace(self, request: Request) -> object:
        samples = self._run(request).samples
        for tree in (*samples.recent, *samples.slowest):
            if tree.serial == request.path_params["serial"]:
                return {"id": tree.id, "calls": waterfall(tree)}
        raise UsageError("this trace is no longer kept")

    async def logs(self, request: Request) -> object:
        return list(self._registry.log.entries)

    def _run(self, request: Request) -> Run:
        if not (run := self._registry.runs.get(request.path_params["run"])):
            raise UsageError("this run is no longer kept")
        return run

    def _job(self, form: Form) -> TracesJob | CsvJob:
        if not form.job:
            return self._root.job(form)
        if not isinstance(job := self._registry.jobs.get(form.job), TracesJob | CsvJob):
            raise UsageError("there is no such job")
        return replace(job, mode=form.profile)


def _at_risk(job: Job) -> list[str]:
    """The files that exist, and that the job may replace or overwrite rows of."""
    only_adds = job.follow or destination_of(job).may_refuse
    paths = [job.stats, None if job.follow else job.rejects]
    paths += [] if only_adds and job.if_exists not in ("update", "replace") else [job.output]
    return [
        path for path in paths if path and (os.listdir(path) if os.path.isdir(path) else os.path.isfile(path))
    ]


async def _form(request: Request) -> Form:
    body = b""
    async for block in request.stream():
        if len(body := body + block) > _FORM_BYTES:
            raise UsageError("the request is too large")
    return msgspec.json.decode(body, type=Form)


def _offset(request: Request) -> int:
    return max(0, int(request.query_params.get("offset", 0)))


@asynccontextmanager
async def open_dashboard(
    listen: str | None, root: str, jobs: Mapping[str, Job], statuses: Mapping[str, Status]
) -> AsyncIterator[tuple[RunRegistry, str]]:
    """Gives the registry and the URL with its token. Leaving cancels the jobs that the page started."""
    listen, token, folder = listen or DEFAULT_LISTEN, secrets.token_urlsafe(24), Root(root)
    async with anyio.create_task_group() as tasks:
        registry = RunRegistry(jobs, tasks)
        app = Starlette(routes=[*monitor_routes(statuses), *_Views(registry, folder).routes()])
        logging.getLogger("streamer").addHandler(registry.log)
        try:
            async with serving(Guard(app, token, parse_listen(listen)[0]), listen) as url:
                yield registry, f"{url}/?token={token}"
        finally:
            logging.getLogger("streamer").removeHandler(registry.log)
            tasks.cancel_scope.cancel()
