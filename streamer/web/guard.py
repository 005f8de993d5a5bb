"""Decides who may use the dashboard."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_OPEN_PATHS = ("/healthz", "/metrics")  # They need no token.


class Guard:
    """Wraps an ASGI app, and refuses requests that lack the token or come from another site.

    Checking Host stops DNS rebinding, and checking Origin stops cross-site request forgery (CSRF). The `reading_token`
    allows only GET requests, which change nothing. The app finds in `request.state.can_write` which token was given.
    """

    def __init__(self, app: ASGIApp, token: str, reading_token: str, host: str) -> None:
        self._app = app
        self._token = token.encode()
        self._reading_token = reading_token.encode()
        self._names = {"localhost", host.lower(), socket.gethostname().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        responder = refusal or self._app
        await responder(scope, receive, send)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        host = request.headers.get("host", "")
        if not self._is_allowed_host(host):
            return PlainTextResponse("This is not the dashboard's host name.", 403)
        origin = request.headers.get("origin")  # A browser leaves it out of a GET from the page itself.
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        token = request.query_params.get("token", "").encode(errors="replace")
        request.state.can_write = secrets.compare_digest(token, self._token)
        if request.state.can_write or request.scope["path"] in _OPEN_PATHS:
            return None
        if not secrets.compare_digest(token, self._reading_token):
            return PlainTextResponse("Open the URL that streamer printed, with its token.", 401)
        if request.method != "GET":
            return PlainTextResponse("This link can only read.", 403)
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Tells whether a Host header has one of this machine's names, or any IP address, which cannot be rebound."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
