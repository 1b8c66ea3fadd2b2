"""Reads the body of an OTLP/HTTP request into OTLP/JSON's shape, within a bound on its size."""

import gzip
import io
import re
import zlib
from collections.abc import Callable
from email.message import Message
from http import HTTPStatus
from typing import Any

# Before and after decompression. It is also the most that Python's exporter will send.
MAX_BYTES = 64 << 20
JSON = "application/json"
PROTOBUF = "application/x-protobuf"
_MAX_LINE_BYTES = 1024


class Refused(ValueError):
    """A request that has a status of its own, apart from plain 400."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def document(
    signal: str,
    headers: Message,
    stream: io.BufferedIOBase,
    parse_json: Callable[[bytes], list[Any]],
) -> dict[str, Any]:
    """Raises `ValueError` for a body that we cannot take, or that is not what its headers say."""
    kind = headers.get_content_type()
    encoding = headers.get("Content-Encoding", "").strip().lower()
    if kind not in (JSON, PROTOBUF) or encoding not in ("", "identity", "gzip", "deflate"):
        reason = f"expected {PROTOBUF} or {JSON}, plain or with gzip or deflate"
        raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason)
    if "chunked" in headers.get("Transfer-Encoding", "").lower():
        body = _chunks(stream)
    else:
        body = _exactly(stream, int(headers.get("Content-Length", 0)), 0)
    body = _decompressed(body, encoding)
    if kind == PROTOBUF:
        return _from_protobuf(signal, body)
    match parse_json(body):
        case [dict() as parsed]:
            return parsed
    raise ValueError("it is not a JSON object")


def _within_bound(size: int) -> None:
    if size > MAX_BYTES:
        raise Refused(HTTPStatus(413), f"it is larger than {MAX_BYTES >> 20} MiB")


def _exactly(stream: io.BufferedIOBase, size: int, before: int) -> bytes:
    _within_bound(before + size)
    if size < 0 or len(data := stream.read(size)) < size:
        raise ValueError("it is shorter than it says")
    return data


def _chunks(stream: io.BufferedIOBase) -> bytes:
    body = bytearray()
    while True:
        size = re.match(rb"[0-9a-fA-F]+", stream.readline(_MAX_LINE_BYTES))
        if size is None:
            raise ValueError("a chunk has no size")
        chunk = _exactly(stream, int(size[0], 16), len(body))
        body += chunk
        while stream.readline(_MAX_LINE_BYTES).strip():
            pass  # Trailers, which follow only the last, empty chunk.
        if not chunk:
            return bytes(body)


def _decompressed(body: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(body, MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not {encoding}") from error
    _within_bound(len(body))
    return body


def _from_protobuf(signal: str, body: bytes) -> dict[str, Any]:
    from google.protobuf.message import DecodeError

    from agent_otel.otlp.encode import Service
    from agent_otel.otlp.json_mapping import to_json

    try:
        return to_json(Service(signal).request_type.FromString(body))
    except DecodeError as error:
        raise ValueError("it is not an OTLP protobuf message") from error
