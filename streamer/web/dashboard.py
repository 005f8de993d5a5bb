"""Serves the dashboard's page, and answers the requests that it makes.

The page polls and nothing is pushed to it, so no browser can hold up a job.

The *page* is the dashboard in the browser, and the *root* is the folder of --root, outside which it may name no path.
A *run* is a job that is running or has ended, or an output that was only opened. A *configured* job is one from
streamer.toml. `log_source` names whose work the current task's log messages are, and a *muted* one drops them.
"""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from streamer.errors import StreamerError, UsageError, raising_first_failure
from streamer.job import CsvJob, Job, TracesJob
from streamer.names import display_name, list_briefly
from streamer.runners.daemon.status import Status
from streamer.web import reading
from streamer.web.confirming import at_risk
from streamer.web.form import (
    Descriptions,
    Form,
    command_line,
    error_message,
    form_fields,
    shown_values,
)
from streamer.web.guard import Guard
from streamer.web.log_book import LogBook, LogSource, log_source
from streamer.web.monitor import monitor_routes, parse_listen, serving
from streamer.web.outlook import described_output, stamp_of_inputs, suggested_output
from streamer.web.preview import detect_command, preview
from streamer.web.root import Root
from streamer.web.run import NothingStoredError, PageRun
from streamer.web.run_registry import RunRegistry
from streamer.web.uploads import MAX_UPLOAD_BYTES, store_upload

log = logging.getLogger(__name__)

DEFAULT_LISTEN = "127.0.0.1:8765"
_MAX_FORM_BYTES = 64 << 10
# The files in static/, which are joined into one script in this order.
_SCRIPTS = (
    "elements",
    "state",
    "files",
    "preview",
    "form",
    "run",
    "records",
    "filters",
    "traces",
    "waterfall",
    "map",
    "services",
    "logs",
    "app",
)
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS, "application/json")


def _route(path: str, view: Callable[[Request], Awaitable[Any]], method: str = "GET") -> Route:
    """Makes a route that sends what the view returns, or the error that it raises, as JSON."""

    async def answer(request: Request) -> Response:
        try:
            with raising_first_failure():
                result = await view(request)
        except NothingStoredError as error:  # This is no failure, and the page shows it as a note.
            return _json({"nothing": str(error)})
        except (StreamerError, ValueError) as error:
            return _json({"error": error_message(error)}, 400)
        return result if isinstance(result, Response) else _json(result)

    return Route(path, answer, methods=[method])


class _Views:
    """Has a method for each request that the page makes."""

    def __init__(self, registry: RunRegistry, root: Root, book: LogBook, descriptions: Descriptions) -> None:
        self.reading_token = secrets.token_urlsafe(24)
        self._registry = registry
        self._root = root
        self._book = book
        self._fields = form_fields(descriptions)

    def routes(self) -> list[Route]:
        return [
            _route("/", self.page),
            _route("/api/choices", self.choices),
            _route("/api/folder", self.folder, "POST"),
            _route("/api/uploads", self.upload, "POST"),
            _route("/api/stamp", self.stamp, "POST"),
            _route("/api/command", self.command, "POST"),
            _route("/api/preview", self.preview, "POST"),
            _route("/api/outputs", self.open, "POST"),
            _route("/api/runs", self.runs),
            _route("/api/runs", self.start, "POST"),
            _route("/api/runs/{run:int}/cancel", self.cancel, "POST"),
            _route("/api/runs/{run:int}/rejects.jsonl", self.download),
            *(
                _route(f"/api/runs/{{run:int}}/{question.__name__}", partial(self.read, question))
                for question in reading.QUESTIONS
            ),
            _route("/api/logs", self.logs),
        ]

    async def page(self, request: Request) -> Response:
        """Serves the page, with its style and scripts inline, so that they need no requests with the token."""
        static = files("streamer.web") / "static"
        nonce = secrets.token_urlsafe()
        style = (static / "style.css").read_text("utf-8")
        script = "\n".join((static / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
        html = (static / "index.html").read_text("utf-8")
        html = html.replace("<!-- style -->", f'<style nonce="{nonce}">{style}</style>')
        html = html.replace("<!-- script -->", f'<script nonce="{nonce}">{script}</script>')
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        )
        return HTMLResponse(html, headers=_HEADERS | {"Content-Security-Policy": policy})

    async def choices(self, request: Request) -> object:
        """Lists what the form offers: the configured jobs, its fields, and the files under the root."""
        for_all = {
            "can_write": request.state.can_write,
            "reading_token": self.reading_token,
            "root_prefix": display_name(os.path.relpath(self._root.path)) + "/",
            "fields": self._fields,
        }
        if not request.state.can_write:
            return for_all | {"jobs": [], "files": []}
        jobs = [
            {"name": name, "command": job.command, "values": shown_values(job)}
            for name, job in self._registry.jobs.items()
        ]
        files = await to_thread.run_sync(self._root.files)
        about_root = {"root": display_name(self._root.path), "upload_bytes": MAX_UPLOAD_BYTES}
        return for_all | about_root | {"jobs": jobs, "files": files}

    async def folder(self, request: Request) -> object:
        path = str((await _posted_values(request)).get("path", ""))
        return {"entries": await to_thread.run_sync(self._root.entries, path)}

    async def upload(self, request: Request) -> object:
        name = request.query_params.get("name", "")
        stated_size = int(request.headers.get("content-length", 0))
        try:
            return {"path": await store_upload(self._root, name, stated_size, request.stream())}
        except ClientDisconnect:
            raise UsageError("the upload broke off") from None

    async def stamp(self, request: Request) -> object:
        """Gives a text by which the page sees that the form's inputs have changed."""
        inputs = msgspec.convert((await _posted_values(request)).get("input", []), list[str])
        return {"stamp": await to_thread.run_sync(stamp_of_inputs, list(map(self._root.resolve, inputs)))}

    async def command(self, request: Request) -> object:
        """Spells the filled form as a command line, and says what it will do to its output."""
        _, job = await self._checked_job(await _posted_values(request), with_output=False)
        return {"command": command_line(job), "outlook": described_output(job)}

    async def preview(self, request: Request) -> object:
        form, job = await self._checked_job(await _posted_values(request), with_output=False)
        result = await preview(job)
        if not form.configured:
            result.suggested_output = suggested_output(job, self._root)
        return result

    async def open(self, request: Request) -> object:
        """Adds an output that exists to the list of runs."""
        path = self._root.resolve(str((await _posted_values(request)).get("path", "")))
        return {"id": await self._registry.open(path)}

    async def runs(self, request: Request) -> object:
        registry = self._registry
        return [
            run.summary(self._root) | {"is_superseded": registry.is_superseded(run)}
            for run in registry.runs.values()
        ]

    async def start(self, request: Request) -> object:
        """Starts the form's job, or answers 409 with what it would overwrite if that is not yet confirmed."""
        values = await _posted_values(request)
        name = _run_name(values)
        posted = dict(values)
        try:
            form, job = await self._checked_job(values, with_output=True)
            self._registry.require_room(job)
            log_source.set(LogSource.muted())  # The run itself will log the same warnings.
            if not form.is_confirmed and (replaced := await at_risk(job)):
                return _json({"confirm": "\n".join(replaced)}, 409)
            return {"id": self._registry.start(name, form.name, job, posted)}
        except (StreamerError, ValueError) as error:
            log_source.set(LogSource(name, notes=[]))
            log.error("%s did not start: %s", name, error_message(error))
            raise

    async def cancel(self, request: Request) -> object:
        scope = self._requested_run(request).scope
        if not scope:  # Only a job that the page has started has a cancel scope.
            raise UsageError("this job is the daemon's; stop that to end it")
        scope.cancel()
        return {}

    async def read(self, question: Callable[[PageRun, reading.Query], Any], request: Request) -> object:
        """Answers one of `reading.QUESTIONS` about a run, in a thread.

        An answer about a running followed job has the `counts` from just before it was read, since those that the page
        has polled may be older.
        """
        run = self._requested_run(request)
        log_source.set(LogSource.muted())
        async with run.readers:  # This limits how many requests read the run's output at once.
            if await request.is_disconnected():  # The page has asked for something else meanwhile.
                return {}
            counts = None
            if run.record.follows and run.is_running:
                await to_thread.run_sync(run.count_segments, abandon_on_cancel=True)
                counts = run.stored_counts()
            answer = await to_thread.run_sync(question, run, request.query_params, abandon_on_cancel=True)
        if counts is None:
            return answer
        keys = msgspec.structs.asdict(answer) if isinstance(answer, msgspec.Struct) else answer
        return keys | {"counts": counts}

    async def download(self, request: Request) -> Response:
        """Streams those of a run's rejects that match the query, as a file."""
        name, content = await to_thread.run_sync(
            reading.rejects_download, self._requested_run(request), request.query_params
        )
        headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
        return StreamingResponse(content, headers=headers, media_type="application/octet-stream")

    async def logs(self, request: Request) -> object:
        return list(self._book.entries)

    def _requested_run(self, request: Request) -> PageRun:
        run = self._registry.runs.get(request.path_params["run"])
        if not run:
            raise UsageError("this run is no longer kept")
        return run

    async def _checked_job(
        self, values: dict[str, Any], with_output: bool
    ) -> tuple[Form, TracesJob | CsvJob]:
        """Reads a filled form and makes its job, detecting the command if none was chosen.

        No file is read before it is known to be under the root. The output is checked only if `with_output` is set,
        which it is not for a preview or a command line.
        """
        form = Form.read(values, self._registry.jobs, self._root)
        writes_to_stdout = not form.configured and form.options.get("output", "-") == "-"
        if with_output and writes_to_stdout:
            raise UsageError("choose an output")
        previous_source = log_source.set(LogSource.muted())
        try:
            if not form.command:
                trial_job = form.job_for_detection()
                await to_thread.run_sync(self._root.require_inputs, trial_job)
                form = form._replace(command=await detect_command(trial_job))
            job = form.job()
            await to_thread.run_sync(form.require_inside, job, self._root, with_output)
        finally:
            log_source.reset(previous_source)
        return form, job


def _run_name(values: dict[str, Any]) -> str:
    """Names a run after its configured job, or else after its first inputs."""
    if values.get("job"):
        name = str(values["job"])
    else:
        inputs = values.get("input") or []
        paths = [inputs] if isinstance(inputs, str) else list(map(str, inputs))
        name = list_briefly(paths, most=2)
    return display_name(name) or "the form"


async def _posted_values(request: Request) -> dict[str, Any]:
    body = b""
    async for block in request.stream():
        body += block
        if len(body) > _MAX_FORM_BYTES:
            raise UsageError("the request is too large")
    return dict(msgspec.json.decode(body, type=dict[str, str | bool | list[str]]))


@asynccontextmanager
async def open_dashboard(
    listen: str | None,
    root: str,
    jobs: Mapping[str, Job],
    statuses: Mapping[str, Status],
    descriptions: Descriptions,
) -> AsyncIterator[tuple[RunRegistry, str]]:
    """Serves the dashboard, and yields its registry of runs and its URL with the token.

    Leaving the block cancels the jobs that the page started.
    """
    listen = listen or DEFAULT_LISTEN
    token = secrets.token_urlsafe(24)
    folder = Root(root)
    book = LogBook()
    with book.attached():
        async with anyio.create_task_group() as tasks:
            registry = RunRegistry(jobs, folder, tasks)
            views = _Views(registry, folder, book, descriptions)
            app = Starlette(routes=[*monitor_routes(statuses), *views.routes()])
            try:
                host, _ = parse_listen(listen)
                async with serving(Guard(app, token, views.reading_token, host), listen) as url:
                    yield registry, f"{url}/?token={token}"
            finally:
                tasks.cancel_scope.cancel()
