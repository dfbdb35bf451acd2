"""An HTTP server on loopback whose faults can be switched on and off."""

import contextlib
import gzip
import json
import re
import socket
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

HANG = "hang"


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class Loopback:
    def __init__(self):
        self.lock = threading.RLock()
        self.failed_requests = 0
        self._fault = None
        self._delay = 0
        self._fixed = threading.Event()
        self._connections = set()
        self._port = 0
        self.start()

    def answer(self, request):
        """Returns a status, bytes or JSON data, and perhaps headers."""
        raise NotImplementedError

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def start(self):
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.owner = self
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def failing(self, fault, matching=""):
        """Be "down", or `HANG` or give an HTTP status where the path or body has `matching`."""
        self._fixed.clear()
        self._fault = (fault, re.compile(matching.encode()))
        if fault == "down":
            self.stop()
        try:
            yield
        finally:
            self._fault = None
            self._fixed.set()
            if fault == "down":
                self.start()

    def slow(self, seconds=0.3):
        """Take each request at once, and answer it late."""
        return self.having(_delay=seconds)

    @contextlib.contextmanager
    def having(self, **settings):
        """With other values for some of its attributes."""
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)

    def serve(self, request):
        fault, pattern = self._fault or (None, None)
        if fault and pattern.search(request.path.encode() + request.body):
            self.failed_requests += 1
            if fault == HANG:
                self._fixed.wait()
            return (fault if isinstance(fault, int) else 504), {"error": "a planned fault"}
        with self.lock:
            answer = self.answer(request)
        time.sleep(self._delay)
        return answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):  # The tests kill clients.
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.owner._connections.discard(self.connection)

    def _respond(self):
        request = Request(
            self.command, unquote(urlsplit(self.path).path), self.headers, self._body()
        )
        status, content, *headers = self.server.owner.serve(request)
        is_json = not isinstance(content, bytes)
        body = json.dumps(content).encode() if is_json else content
        self.send_response(status)
        self.send_header("Content-Type", f"application/{'json' if is_json else 'octet-stream'}")
        self.send_header("Content-Length", str(len(body)))
        for name, value in dict(*headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _respond

    def _body(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b"".join(iter(self._chunk, b""))
        else:
            body = self._exactly(int(self.headers["Content-Length"] or 0))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def _chunk(self):
        return self._exactly(int(self.rfile.readline() or b"0", 16) + 2)[:-2]

    def _exactly(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionError("the client went away")
        return data

    def log_message(self, *args):
        pass
