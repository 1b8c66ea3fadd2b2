"""Which journal files hold each trace, and which say something about each turn or session.

Ids are held as 32-bit keys. Two ids that share a key are read together, which does no harm.
"""

import contextlib
import os
import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import reader
from agent_otel.journal.records import Header, Log, Point
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.formats import registry
from agent_otel.runs.index import blocks
from agent_otel.runs.spans import Span
from agent_otel.runs.turns import is_agent_work
from agent_otel.runs.wrappers import is_wrapper
from agent_otel.semantics.coerce import text
from agent_otel.semantics.dialects import OPERATIONS

# Size, time of last change and inode. Growth, a rewrite and a replacement each change it.
Stamp = tuple[int, int, int]


class _Ids(msgspec.Struct, gc=False):
    prompt_id: Any = msgspec.field(default=None, name=names.PROMPT_ID)
    wrapper: Any = msgspec.field(default=None, name=names.WRAPPER)
    kind: Any = msgspec.field(default=None, name=names.KIND)
    operation: Any = msgspec.field(default=None, name=names.OPERATION)


class _Start(msgspec.Struct, tag="start", gc=False):
    trace_id: str
    attributes: _Ids


class _Span(_Start, tag="span"):
    pass


_SHAPES = _Start | _Span | Log | Point | Header
_parse_line, _parse_lines = reader.parser(_SHAPES), msgspec.json.Decoder(_SHAPES).decode_lines


class Outline(msgspec.Struct, array_like=True, gc=False):
    """What one file holds. Each run of bytes is packed keys."""

    stamp: Stamp
    traces: bytes
    prompts: bytes
    # The turns and sessions that its logs, or its spans of `run`, have something to say about.
    mentions: bytes
    may_have_content: bool
    has_agent_work: bool


def key_of(given: object) -> int:
    return zlib.crc32(str(given).encode(errors="replace"))


def packed(ids: Iterable[object]) -> bytes:
    return array("I", sorted({key_of(each) for each in set(ids) if each})).tobytes()


def unpacked(keys: bytes) -> Sequence[int]:
    return memoryview(keys).cast("I")


def stamps_of(files: Iterable[str]) -> dict[str, Stamp]:
    """By file, oldest first."""
    found = {}
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(file)
            found[file] = (status.st_size, status.st_mtime_ns, status.st_ino)
    return dict(sorted(found.items(), key=lambda item: (item[1][1], item[0])))


def writer_of(file: str) -> str:
    """The writer's id, with its folder."""
    return file.rsplit(".", 2)[0]


def outlines(files: list[tuple[str, Stamp]]) -> list[Outline]:
    return [_outline(file, stamp) for file, stamp in files]


def _outline_of_block(name: str, stamp: Stamp) -> Outline:
    if (ids := blocks.plain_ids(name)) and any(map(is_agent_work, _read(name, start=True)[0])):
        return Outline(stamp, packed(ids[0]), packed(ids[1]), b"", True, True)
    spans, logs = _read(name)
    return Outline(
        stamp,
        packed([span.trace_id for span in spans]),
        # A client's log events stand for a session only if none of its spans is in any block.
        packed([*(span.prompt_id for span in spans), *(s.session_id for s in spans if s.client)]),
        packed([*(span.prompt_id for span in spans if is_wrapper(span)), *map(_subject, logs)]),
        True,
        any(is_agent_work(span) and not is_wrapper(span) for span in spans),
    )


def _read(name: str, *, start: bool = False) -> tuple[list[Span], list[Log]]:
    with contextlib.closing(RunBuilder(detail=False)) as builder:
        blocks.read(name, builder, only_its_start=start)
        return builder.spans, builder.logs


def _outline(file: str, stamp: Stamp) -> Outline:
    if blocks.is_block(file):
        return _outline_of_block(file, stamp)
    data = b""
    with contextlib.suppress(FileNotFoundError):
        data = Path(file).read_bytes()
    try:
        records = _parse_lines(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        records = [*map(_parse_line, data.splitlines())]
    spans = [record for record in records if isinstance(record, _Start)]
    others = [record for record in records if not isinstance(record, _Start)]
    runs = [str(span.attributes.prompt_id) for span in spans if span.attributes.wrapper]
    return Outline(
        stamp,
        packed([span.trace_id for span in spans]),
        packed([str(span.attributes.prompt_id) for span in spans]),
        packed([*runs, *(_subject(log) for log in others if type(log) is Log)]),
        not any(type(header) is Header and header.content == "off" for header in others),
        any(span.attributes.kind and not span.attributes.wrapper for span in spans)
        or any(
            span.attributes.operation in OPERATIONS
            for span in spans
            if type(span.attributes.operation) is str
        ),
    )


def _subject(log: Log) -> str | None:
    """The turn or session whose facts this log may change."""
    if log.name == names.EVENT_REVIEW:
        return text(log.attributes.get(names.PROMPT_ID))
    is_clients = log.name.startswith(registry.LOG_PREFIXES)
    return text(log.attributes.get(names.SESSION_ID)) if is_clients else None


class Catalog:
    """A trace belongs to the oldest file that has a span of it."""

    def __init__(self, files: dict[str, Outline], content: ContentPolicy) -> None:
        """`content` says what is kept of the blocks of other tools' files."""
        self.files, self.content = files, content
        self.has_agent_work = any(outline.has_agent_work for outline in files.values())
        shared = _in_several(outline.traces for outline in files.values())
        # The files of each trace that is in more than one.
        self.holders = self._by_key("traces", shared)
        self.mentioned = self._by_key("mentions", None)
        self._attempts = self._by_key("prompts", set(self.mentioned))
        self._shared_in: dict[str, list[int]] = {}
        for key, holders in self.holders.items():
            for file in holders:
                self._shared_in.setdefault(file, []).append(key)
        self._writers: dict[str, list[str]] = {}
        for file in files:
            self._writers.setdefault(writer_of(file), []).append(file)

    def shared_traces(self, files: list[str]) -> tuple[set[int], set[int]]:
        """Of the traces that `files` share with any file: those that they own, and the others."""
        keys = {key for file in files for key in self._shared_in.get(file, ())}
        members = set(files)
        owned = {key for key in keys if self.holders[key][0] in members}
        return owned, keys - owned

    def files_about(self, subjects: Iterable[int]) -> set[str]:
        """Which turn a review is of depends on the others that have the same id."""
        keys = self.mentioned.keys() & subjects if self.mentioned else ()
        return {f for key in keys for f in (*self.mentioned[key], *self._attempts.get(key, ()))}

    def last_files(self, writers: Iterable[str]) -> set[str]:
        """The very last file may hold no more than its header."""
        return {file for writer in writers for file in sorted(self._writers.get(writer, ()))[-2:]}

    def _by_key(self, field: str, wanted: set[int] | None) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for file, outline in self.files.items() if wanted != set() else ():
            keys = unpacked(getattr(outline, field))
            for key in keys if wanted is None else wanted.intersection(keys):
                found.setdefault(key, []).append(file)
        return found


def _in_several(groups: Iterable[bytes]) -> set[int]:
    seen: set[int] = set()
    again: set[int] = set()
    for keys in map(unpacked, groups):
        again.update(seen.intersection(keys))
        seen.update(keys)
    return again
