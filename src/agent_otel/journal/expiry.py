"""Removes captured content from records that have outlived it, and leaves their structure.

A line is rewritten in place and padded with spaces, so every saved position stays valid and the
writer can go on appending.
"""

import os
from pathlib import Path

from agent_otel.journal import reader
from agent_otel.journal.records import Log, Span, Start, encode


def expire_content(file: Path, before: int) -> bool:
    """Strip records older than `before`. Return whether the file now holds no content."""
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
