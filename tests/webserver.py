"""A real HTTP server on loopback, whose manners each test can spoil."""

import re
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(self)
        self.number = len(self.server.requests)
        self.server.behave(self)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def wanted(self):
        size = len(self.server.data)
        if not (parts := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return None
        if not parts[1]:
            return max(0, size - int(parts[2])), size
        return int(parts[1]), min(size, int(parts[2] or size) + 1)

    def serve(self, wanted=(), headers=None, **options):
        """The file, or the range of it that was asked for, or else the one given."""
        data, wanted = self.server.data, self.wanted() if wanted == () else wanted
        headers = {"ETag": self.server.etag} | (headers or {})
        if wanted is None:
            return self.reply(200, data, headers, **options)
        start, stop = wanted
        if start >= len(data):
            return self.reply(416)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, memoryview(data)[start:stop], headers, **options)

    def reply(self, status, body=b"", headers=None, cut_at=None, stalls=False, rate=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        sent = body[:cut_at]
        for at in range(0, len(sent), 1 << 16):
            time.sleep((1 << 16) / rate if rate else 0)
            self.wfile.write(sent[at : at + (1 << 16)])
        self.server.sent += len(sent)
        if len(sent) < len(body):
            if stalls:
                self.connection.recv(1)
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, data=b"", behave=Handler.serve):
        super().__init__(("127.0.0.1", 0), Handler)
        self.data, self.behave, self.etag = data, behave, '"1"'
        self.requests, self.sent = [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
