"""A private OTLP/HTTP receiver for one command, on a loopback port.

Other users and web pages can reach loopback too. So the endpoint's path holds a secret that only
the command's environment has, and no body is read from a request without it.
"""

from __future__ import annotations

import hmac
import secrets
import select
import socketserver
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from agent_otel.notices import printable, say
from agent_otel.otlp import decode
from agent_otel.settings.endpoints import SIGNALS

_IDLE_SECONDS = 120
_POLL_SECONDS = 0.02
# For a connection that outlives the command, which a background process must be holding.
_LINGER_SECONDS = 0.5


class Receiver(socketserver.TCPServer):
    """Serves within a `with` block. `store` takes each request, and may raise `ValueError`."""

    request_queue_size = 128

    def __init__(
        self, store: Callable[[dict[str, Any]], None], parse_json: Callable[[bytes], list[Any]]
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store, self.parse_json = store, parse_json
        self.secret = secrets.token_hex(16)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}/{self.secret}"
        # Held while a request is decoded and stored: one at a time, and never cut short by closing.
        self.busy = threading.Lock()
        self.closed = False
        self.complained = False
        self._connections: set[threading.Thread] = set()

    def __enter__(self) -> Receiver:
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """A command may exit without waiting for an answer, so what it has sent is still taken."""
        self.shutdown()
        deadline = time.monotonic() + _LINGER_SECONDS
        while select.select([self.socket], [], [], 0)[0] and time.monotonic() < deadline:
            self.handle_request()
        self.server_close()
        for connection in tuple(self._connections):
            connection.join(max(0, deadline - time.monotonic()))
        with self.busy:
            self.closed = True

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                self.finish_request(request, client_address)
            except OSError:
                pass  # The sender went away.
            finally:
                self.shutdown_request(request)
                self._connections.discard(connection)

        connection = threading.Thread(target=serve, daemon=True)
        self._connections.add(connection)
        connection.start()


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_SECONDS

    def do_POST(self) -> None:
        server = self.server
        secret, _, signal = self.path.partition("?")[0].lstrip("/").partition("/v1/")
        if "Origin" in self.headers or not hmac.compare_digest(
            secret.encode(), server.secret.encode()
        ):
            return self._answer(HTTPStatus.FORBIDDEN, "this receiver is private")
        if signal not in SIGNALS:
            return self._answer(HTTPStatus.NOT_FOUND, "expected traces, logs or metrics")
        try:
            body = decode.body(self.headers, self.rfile)
            with server.busy:
                if server.closed:
                    raise ConnectionAbortedError
                server.store(decode.document(signal, self.headers, body, server.parse_json))
        except ValueError as error:
            if not server.complained:
                server.complained = True
                say(printable(f"refused a request with the command's {signal}: {error}."))
            status = error.status if isinstance(error, decode.Refused) else HTTPStatus.BAD_REQUEST
            return self._answer(status, str(error))
        self._answer(HTTPStatus.OK)

    def _answer(self, status: HTTPStatus, problem: str = "") -> None:
        """Success is an empty message and failure a `Status`, in the request's own encoding."""
        if self.headers.get_content_type() == decode.PROTOBUF:
            from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

            kind, body = decode.PROTOBUF, Status(message=problem).SerializeToString()
        else:
            kind, body = decode.JSON, msgspec.json.encode({"message": problem} if problem else {})
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if problem:
            self.send_header("Connection", "close")  # Its body may be unread.
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """stderr is the command's."""
