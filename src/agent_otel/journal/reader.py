"""Reads journal files back into records, whatever state a crash left them in."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import msgspec

from agent_otel.conventions import UNFINISHED
from agent_otel.journal.records import FORMAT, VERSION, Header, Record, Span, Start

_decode = msgspec.json.Decoder(Record).decode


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
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def parse(line: bytes) -> Record | None:
    """The record in `line`, or None if the line is blank, torn or corrupt."""
    try:
        record: Record = _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record


def records(lines: Iterable[bytes]) -> Iterator[Record]:
    return (record for record in map(parse, lines) if record is not None)


def unfinished(start: Start, last_seen: int) -> Span:
    """Close a span whose writer died, at the last moment that the writer is known to have run."""
    fields = msgspec.structs.asdict(start)
    fields["attributes"] = {**start.attributes, UNFINISHED: True}
    return Span(**fields, end=max(last_seen, start.start))
