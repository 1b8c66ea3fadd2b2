"""Reads journal files back into records, whatever state a crash left them in."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from agent_otel.conventions import UNFINISHED
from agent_otel.journal.records import FORMAT, VERSION, Header, Record, Span, Start

_DAMAGED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Opened(msgspec.Struct, tag="start", gc=False):
    """Most spans end, so a reader decodes the rest of a start only for those that did not."""

    span_id: str


class JournalError(Exception):
    """A file that this release must neither read nor change."""


class _Version(msgspec.Struct):
    format: str
    version: int


def parse_header(line: bytes, where: str | os.PathLike[str]) -> Header | None:
    """The header in `line`, or None if it holds none. A newer format raises `JournalError`."""
    try:
        stated = msgspec.json.decode(line, type=_Version)
        if stated.format == FORMAT and stated.version > VERSION:
            raise JournalError(
                f"{where}: journal format {stated.version} is newer than this release reads "
                f"({VERSION}). Upgrade agent-otel."
            )
        return msgspec.json.decode(line, type=Header)
    except _DAMAGED:
        return None


def parser(shapes: Any) -> Callable[[bytes], Any]:
    """Makes a function that gives a line's record, or None if it is blank, torn or corrupt."""
    decode = msgspec.json.Decoder(shapes).decode

    def parse(line: bytes) -> Any:
        try:
            return decode(line)
        except _DAMAGED:
            return None

    return parse


parse: Callable[[bytes], Record | None] = parser(Record)


def is_of(line: bytes, *kinds: type) -> bool:
    """Whether `line` begins as a record of one of `kinds`, without decoding it. It may be torn."""
    return line.startswith(_openings(kinds))


@functools.cache
def _openings(kinds: tuple[Any, ...]) -> tuple[bytes, ...]:
    return tuple(b'{"type":"%s"' % kind.__struct_config__.tag.encode() for kind in kinds)


def records(lines: Iterable[bytes]) -> Iterator[Record]:
    return (record for record in map(parse, lines) if record is not None)


def unfinished(start: Start, last_seen: int) -> Span:
    """Close a span whose writer died, at the last moment that the writer is known to have run."""
    fields = msgspec.structs.asdict(start)
    fields["attributes"] = {**start.attributes, UNFINISHED: True}
    return Span(**fields, end=max(last_seen, start.start))
