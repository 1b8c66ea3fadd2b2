"""Another tool's file of JSON lines, as blocks that are indexed as a journal's files are.

A block is the lines that start in one stretch of the file. It is known by its checksum, so the
blocks of a file that grows stay as they were.
"""

import io
import re
import zlib
from typing import IO

from agent_otel import conventions as names
from agent_otel.notices import SourceError
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.containers import MAX_DOCUMENT_BYTES
from agent_otel.runs.formats.json_values import Source

BLOCK_BYTES = 4 << 20
# No path has it.
_MARK = "\0"
_START_BYTES = 32 << 10
_TRACE_ID = re.compile(rb'"traceId": ?"([0-9a-f]{32})"')
_PROMPT_KEY = f'"{names.PROMPT_ID}"'.encode()
_PROMPT_ID = re.compile(re.escape(_PROMPT_KEY) + rb', ?"value": ?\{"stringValue": ?"([\w-]+)"')
_NOT_PLAIN = {
    sign.encode()
    for sign in (
        *('"trace_id"', '"logRecords"', '"log_records"', names.WRAPPER),
        *(client.service for client in registry.CLIENTS.values() if client.service),
        *(name.partition(".")[0] for name in registry.SPAN_OWNERS),
    )
}


def is_block(name: str) -> bool:
    return _MARK in name


def file_of(name: str) -> str:
    return name.partition(_MARK)[0]


def stamps_of(path: str, title: str) -> dict[str, tuple[int, int, int]]:
    """By each block's name: its size, its place and its checksum. `title` is the file's format."""
    found = {}
    with open(path, "rb") as stream:
        while data := _next_block(stream):
            start = stream.tell() - len(data)
            name = _MARK.join((path, f"{start:015}", title))
            found[name] = (len(data), start, zlib.crc32(data))
    return found


def plain_ids(name: str) -> tuple[set[str], set[str]] | None:
    """The trace and prompt ids of a block, where a search finds all that reading it would.

    That takes spans of no client and of no `run`, no log events, and ids as they are usually spelt.
    """
    data = _contents(name)[0]
    traces, prompts = _TRACE_ID.findall(data), _PROMPT_ID.findall(data)
    counts = (data.count(b'"traceId"'), data.count(_PROMPT_KEY))
    if counts != (len(traces), len(prompts)) or any(sign in data for sign in _NOT_PLAIN):
        return None
    return {each.decode() for each in set(traces)}, {each.decode() for each in set(prompts)}


def _contents(name: str) -> tuple[bytes, bool]:
    """With whether it is its file's last."""
    path, start, _ = name.split(_MARK)
    with open(path, "rb") as stream:
        stream.seek(int(start))
        return _next_block(stream), not stream.read(1)


def read(name: str, builder: RunBuilder, *, only_its_start: bool = False) -> None:
    path, start, title = name.split(_MARK)
    data, is_last = _contents(name)
    if only_its_start:
        data = data[: data.find(b"\n", _START_BYTES) + 1 or None]
    where = f"{path} (from byte {int(start):,})" if int(start) else path
    source = Source(io.BufferedReader(io.BytesIO(data)), where)
    next(source.head(), None)
    registry.read_as(
        next(each for each in registry.FORMATS if each.title == title), source, builder
    )
    if source.cut_at and not is_last:
        raise SourceError(f"{where}:{source.cut_at}: the line ends in the middle of a JSON object.")


def _next_block(stream: IO[bytes]) -> bytes:
    return stream.read(BLOCK_BYTES) + stream.readline(MAX_DOCUMENT_BYTES)
