"""Takes a file out of its compression and framing, and gives OTLP protobuf as OTLP/JSON lines."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any, Final

from agent_otel.notices import SourceError

# Past the first so many bytes, a file may unpack to at most so many times its own size.
FREE_BYTES = 64 << 20
MOST_EXPANSION = 300
# A message, a line or a laid-out document is held in memory whole, at several times its size.
MAX_DOCUMENT_BYTES = 256 << 20

_GZIP: Final = b"\x1f\x8b"
_ZSTD: Final = b"\x28\xb5\x2f\xfd"
_BLOCK_BYTES: Final = 1 << 16
_START_BYTES: Final = 256
# The Collector's file exporter puts four bytes of length before a message that is not plain JSON.
_is_framed = re.compile(rb"[\x00-\x08]...(?<!\0{4})(?:[\n{]|\x28\xb5|\x1f\x8b)", re.DOTALL).match
# Every OTLP request is a repeated field 1, whose tag is a line feed. Text has no control bytes.
_is_protobuf = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x01-\x7f](?=[\n\x12]).*[\0-\x08\x10-\x1a]", re.S
).match


class Unpacked(io.RawIOBase):
    """The text in a file. `is_cut` says, once it is read, that the file ended too early."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name
        self._taken = self._given = 0
        self.is_cut = False
        start = stream.read(_START_BYTES)
        if start.startswith(b"PK\x03\x04"):
            raise SourceError(f"{name}: this is a zip file. Unpack it first.")
        self.is_plain = not (
            start.startswith((_GZIP, _ZSTD)) or _is_framed(start) or _is_protobuf(start)
        )
        self._text = _Joined(self._unframed(self._decompressed(self._blocks(start))))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._text.readinto(buffer)

    def _blocks(self, start: bytes) -> Iterator[bytes]:
        while start:
            self._taken += len(start)
            yield start
            start = self._stream.read(_BLOCK_BYTES)

    def _decompressed(self, blocks: Iterator[bytes]) -> io.BufferedReader:
        stream = _buffered(blocks)
        start = stream.peek(4)
        return _buffered(self._inflated(stream)) if start.startswith((_GZIP, _ZSTD)) else stream

    def _inflated(self, stream: io.BufferedReader) -> Iterator[bytes]:
        opener, errors = _codec(stream.peek(4))
        with opener(stream) as inner:
            while True:
                try:
                    data = inner.read1(_BLOCK_BYTES)
                except EOFError:
                    data, self.is_cut = b"", True
                except errors:
                    raise SourceError(f"{self._name}: its compressed data is damaged.") from None
                if not data:
                    return
                self._given += len(data)
                if self._given > FREE_BYTES + MOST_EXPANSION * self._taken:
                    raise SourceError(
                        f"{self._name}: it unpacks to over {MOST_EXPANSION} times its size."
                        " If that is right, unpack it first."
                    )
                yield data

    def _unframed(self, stream: io.BufferedReader) -> Iterator[bytes]:
        if not _is_framed(stream.peek(_START_BYTES)):
            yield from self._as_text(stream)
            return
        while prefix := stream.read(4):
            if frame := self._message(stream, int.from_bytes(prefix.ljust(4, b"\1"), "big")):
                yield from self._as_text(self._decompressed(iter([frame])))
                yield b"\n"

    def _as_text(self, stream: io.BufferedReader) -> Iterator[bytes]:
        if not _is_protobuf(stream.peek(_START_BYTES)[:_START_BYTES]):
            yield from iter(lambda: stream.read1(_BLOCK_BYTES), b"")
            return
        from agent_otel.runs.formats.telemetry.otlp_protobuf import as_json

        # One resource at a time, so that any number of requests may follow each other.
        while tag := stream.read(1):
            group = self._message(stream, _varint(stream)) if tag == b"\n" else None
            if self.is_cut:
                return
            if group is None or (line := as_json(group)) is None:
                raise SourceError(f"{self._name}: this is not OTLP protobuf, or it is damaged.")
            yield line

    def _message(self, stream: io.BufferedReader, length: int) -> bytes | None:
        if length > MAX_DOCUMENT_BYTES:
            raise SourceError(f"{self._name}: one message of over {MAX_DOCUMENT_BYTES >> 20} MiB.")
        data = stream.read(length)
        self.is_cut |= len(data) < length
        return data if len(data) == length else None


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            if (piece := next(self._pieces, None)) is None:
                return 0
            self._rest = memoryview(piece)
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _buffered(pieces: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Joined(pieces), _BLOCK_BYTES)


def _codec(start: bytes) -> tuple[Callable[[Any], Any], tuple[type[Exception], ...]]:
    if start.startswith(_GZIP):
        import gzip
        import zlib

        return gzip.open, (gzip.BadGzipFile, zlib.error)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.open, (zstd.ZstdError,)


def _varint(stream: IO[bytes]) -> int:
    """One that is cut off or too long gives a length that no message has."""
    value = 0
    for shift in range(0, 35, 7):
        byte = (stream.read(1) or b"\1")[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
