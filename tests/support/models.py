"""A loopback server that speaks each provider's API, and keeps its own account of the tokens."""

import json
import struct
import threading
import zlib
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_otel import conventions as names
from support import wire

# Keeps the SDKs from looking anywhere but at the server that they are given.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
}
_PATHS = {
    "/messages": "messages",
    "awPredict": "messages",
    "/chat/completions": "chat",
    "/responses": "responses",
    "enerateContent": "gemini",
    "/converse": "converse",
    "/api/chat": "ollama",
}


def usage_of(attributes, keys=names.USAGE):
    """A span's counts, by the names of `usage()`'s arguments."""
    return {field: attributes[keys[field]] for field in names.USAGE if keys[field] in attributes}


class ModelServer(ThreadingHTTPServer):
    """Answers with the next of `script`, else with counts that differ from call to call."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.answers = []
        self.totals = Counter()
        # Drop the connection after this many chunks.
        self.break_after = None
        self.reports_usage = True
        # In a stream whose request did not ask for it, as some services do.
        self.always_reports_usage = False
        # Statuses to answer with first.
        self.faults = deque()
        self.requests = []
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, shape):
        number = len(self.answers) + 1
        varied = wire.Answer(fresh=7 * number, output=100 + number)
        answer = self.script.popleft() if self.script else varied
        answer.id = f"{self.server_port}x{number}"
        self.answers.append(answer)
        self.totals.update(wire.expected(shape, answer))
        return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((dict(self.headers), request))
        if self.server.faults:
            self._refuse(self.server.faults.popleft())
            return
        if found := next((each for part, each in wire.OTHERS.items() if part in self.path), None):
            self._send_other(found, request)
            return
        shape = next(shape for part, shape in _PATHS.items() if part in self.path)
        whole, chunks, _ = wire.SHAPES[shape]
        with self.server.lock:
            answer = self.server.answer(shape)
        if not (request.get("stream") or "stream" in self.path):
            self._send("application/json", [json.dumps(whole(answer)).encode()], answer)
            return
        if shape == "chat":
            asked = request.get("stream_options", {}).get("include_usage")
            parts = chunks(
                answer,
                usage=(asked or self.server.always_reports_usage) and self.server.reports_usage,
            )
        else:
            parts = chunks(answer)
        content_type, encode = _FRAMING.get(shape, ("text/event-stream", _server_sent))
        ending = [b"data: [DONE]\n\n"] if shape == "chat" else []
        self._send(content_type, [*map(encode, parts), *ending], answer)

    def _refuse(self, status):
        body = json.dumps({"error": {"message": "no"}, "message": "no"}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body)

    def _send_other(self, make, request):
        """The APIs that have no shape in `wire.SHAPES`."""
        answer = self.server.answer("messages")
        body, chunks, headers = make(answer)
        if "response-stream" in self.path:
            self._send(_FRAMING["converse"][0], [*map(_amazon_event, chunks)], answer)
        elif request.get("stream") and chunks:
            self._send("text/event-stream", [*map(_server_sent, chunks)], answer)
        else:
            self._send("application/json", [json.dumps(body).encode()], answer, headers)

    def _send(self, content_type, parts, answer, headers=()):
        self.send_response(200)
        for name, value in dict(headers).items():
            self.send_header(name, str(value))
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.send_header("x-amzn-RequestId", f"request-{answer.id}")
        self.end_headers()
        self.wfile.write(b"".join(parts[: self.server.break_after]))

    def log_message(self, *_):
        pass


def _server_sent(chunk):
    name = f"event: {chunk['type']}\n" if "type" in chunk else ""
    return f"{name}data: {json.dumps(chunk)}\n\n".encode()


def _amazon_event(chunk):
    ((kind, body),) = chunk.items()
    pairs = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in pairs.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


_FRAMING = {
    "converse": ("application/vnd.amazon.eventstream", _amazon_event),
    "ollama": ("application/x-ndjson", lambda chunk: json.dumps(chunk).encode() + b"\n"),
}
