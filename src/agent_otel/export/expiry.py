"""Removes captured content from records that have outlived it, and leaves their structure."""

import contextlib
import os
import time
from pathlib import Path

from agent_otel.journal import folders, reader
from agent_otel.journal.inventory import WriterFiles
from agent_otel.journal.reader import JournalError
from agent_otel.journal.records import Log, Span, Start, encode
from agent_otel.journal.series import Series


def expire_content(file: Path, before: int) -> bool:
    """Strip records older than `before`. Return whether the file now holds no content.

    A line is rewritten in place and padded with spaces, so every saved position stays valid.
    """
    times = file.stat()
    file_is_old = times.st_mtime_ns < before
    clean = True
    with file.open("rb") as lines, file.open("r+b", buffering=0) as rewritten:
        reader.parse_header(lines.readline(), file)
        for line in lines:
            if b'"content":' not in line:
                continue
            record = reader.parse(line)
            if isinstance(record, Start | Span | Log) and line.endswith(b"\n"):
                if record.content is None:
                    continue
                expired = file_is_old or record.time < before
                record.content = None
                kept = encode(record)
            else:
                # A damaged line has no time of its own, and may be one that is being written.
                expired, kept = file_is_old, b""
            if expired:
                rewritten.seek(lines.tell() - len(line))
                width = len(line.removesuffix(b"\n"))
                rewritten.write((kept if len(kept) <= width else b"").ljust(width))
            else:
                clean = False
    # The age cap goes by when the last record was written.
    if file.stat().st_size == times.st_size:
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    return clean


def expire_writer(writer: WriterFiles, cutoff: int, deadline: float) -> bool:
    """Return False if time ran out. The writer's mark holds the last file known to be clean."""
    mark = folders.state_file(writer.folder, writer.writer, "content")
    if os.fspath(mark) not in writer.state:
        return True
    with contextlib.suppress(FileNotFoundError, JournalError):
        if Series(writer.folder, writer.writer).header.created > cutoff:
            return True
        alive, noted = writer.is_alive(), mark.read_bytes()
        for item in writer.data:
            if noted.isdigit() and item.sequence <= int(noted):
                continue
            growing = alive and item is writer.data[-1]
            if not expire_content(Path(item.path), cutoff) or growing:
                return True
            mark.write_bytes(b"%d" % item.sequence)
            if time.monotonic() > deadline:
                return False
        if not alive:
            mark.unlink()
    return True
