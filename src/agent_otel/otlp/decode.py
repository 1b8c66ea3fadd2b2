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
# Messages or JSON objects in one request. Each takes a few hundred bytes, however short it is.
MAX_PARTS = 250_000
JSON = "application/json"
PROTOBUF = "application/x-protobuf"
_ENCODINGS = ("", "identity", "gzip", "deflate")
_MAX_LINE_BYTES = 1024
_JSON_STRING = re.compile(rb'"[^"]*"')
# Protobuf's wire types.
_LENGTH_DELIMITED, _FIXED_BYTES = 2, {1: 8, 5: 4}


class Refused(ValueError):
    """A request that has a status of its own, apart from plain 400."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def body(headers: Message, stream: io.BufferedIOBase) -> bytes:
    """As it was sent. Raises `ValueError` for one that we cannot take."""
    kind = headers.get_content_type()
    if kind not in (JSON, PROTOBUF) or _encoding(headers) not in _ENCODINGS:
        reason = f"expected {PROTOBUF} or {JSON}, plain or with gzip or deflate"
        raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason)
    if "chunked" in headers.get("Transfer-Encoding", "").lower():
        return _chunks(stream)
    return _exactly(stream, int(headers.get("Content-Length", 0)), 0)


def document(
    signal: str, headers: Message, sent: bytes, parse_json: Callable[[bytes], list[Any]]
) -> dict[str, Any]:
    """Raises `ValueError` for a body that is too large, or is not what its headers say."""
    if headers.get_content_type() == PROTOBUF:
        return _from_protobuf(signal, sent, _encoding(headers))
    text = _decompressed(sent, _encoding(headers))
    if _json_parts(text) > MAX_PARTS:
        unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        _few_enough(unescaped.count(b'"') // 16)
        _few_enough(_json_parts(_JSON_STRING.sub(b"", unescaped)))
    match parse_json(text):
        case [dict() as parsed]:
            return parsed
    raise ValueError("it is not a JSON object")


def _encoding(headers: Message) -> str:
    return headers.get("Content-Encoding", "").strip().lower()


def _json_parts(text: bytes) -> int:
    return max(text.count(b"{") + text.count(b"["), text.count(b",") // 4)


def _protobuf_parts(data: bytes, descriptor: Any) -> int:
    """How many messages `data` holds, up to just past the limit. Protobuf offers no such bound."""
    count = 0
    pending = [(0, len(data), descriptor)]

    def varint(place: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            value, place = value | (data[place] & 127) << shift, place + 1
            if data[place - 1] < 128:
                break
        return value, place

    while pending:
        place, end, descriptor = pending.pop()
        while place < end and count <= MAX_PARTS * 4:
            tag, place = varint(place)
            count += 1
            if tag & 7 in _FIXED_BYTES:
                place += _FIXED_BYTES[tag & 7]
                continue
            value, place = varint(place)
            if tag & 7 == _LENGTH_DELIMITED:
                field = descriptor.fields_by_number.get(tag >> 3)
                if field is not None and field.message_type is not None:
                    count += 2
                    pending.append((place, place + value, field.message_type))
                elif field is not None and field.type not in (field.TYPE_STRING, field.TYPE_BYTES):
                    count += value // 8  # Packed numbers.
                place += value
    return count // 3


def _few_enough(parts: int) -> None:
    if parts > MAX_PARTS:
        raise Refused(
            HTTPStatus(413), f"it has more than {MAX_PARTS:,} spans, attributes and other parts"
        )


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


def _from_protobuf(signal: str, sent: bytes, encoding: str) -> dict[str, Any]:
    from google.protobuf.message import DecodeError

    from agent_otel.otlp.encode import Service
    from agent_otel.otlp.json_mapping import to_json

    kind, data = Service(signal).request_type, _decompressed(sent, encoding)
    try:
        if len(data) > 2 * MAX_PARTS:  # A message takes at least two bytes.
            _few_enough(_protobuf_parts(data, kind.DESCRIPTOR))
        request = kind.FromString(data)
        del data
        return to_json(request)
    except (DecodeError, IndexError) as error:
        raise ValueError("it is not an OTLP protobuf message") from error
