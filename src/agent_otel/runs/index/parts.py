"""Divides a journal into parts, each of which is read alone and is spoilt by few changes.

A part is a few journal files: their logs, their metrics and the traces that they own.
"""

import contextlib
import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from agent_otel.journal import locks, search
from agent_otel.journal.records import Log
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.index import blocks
from agent_otel.runs.index.catalog import Catalog, key_of, packed, unpacked, writer_of
from agent_otel.runs.prices import estimate
from agent_otel.runs.spans import Run, Span
from agent_otel.runs.windows import times_in

# The most journal that one part covers, and so about the most that one new turn has read again.
PART_BYTES = 16 << 20


class Stored(msgspec.Struct, array_like=True, gc=False):
    name: str
    checksum: int


class Part(msgspec.Struct):
    files: list[str]
    # The keys of its turns and sessions.
    subjects: bytes = b""
    # Whether each writer that may have left one of its spans open was alive.
    watched: dict[str, bool] = {}
    # Of everything that it was read from. It is empty until the part has been read.
    digest: str = ""
    notices: list[str] = []
    # The earliest and the latest time by which anything in it is selected.
    times: tuple[int, int] | None = None
    # By the name of the job that made it.
    results: dict[str, Stored] = {}


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def alive(writers: Iterable[str]) -> dict[str, bool]:
    return {each: locks.is_alive(Path(each).parent, Path(each).name) for each in writers}


def is_current(part: Part, catalog: Catalog) -> bool:
    return (
        all(file in catalog.files for file in part.files)
        and part.watched == alive(part.watched)
        and part.digest == _digest(part, catalog)
    )


def size_of(files: list[str], catalog: Catalog) -> int:
    return sum(catalog.files[file].stamp[0] for file in files)


def planned(kept: list[Part], catalog: Catalog) -> list[Part]:
    """`kept`, and new parts for the other files, oldest first. Small parts join the new ones."""
    covered = {file for part in kept for file in part.files}
    pending = [file for file in catalog.files if file not in covered]
    # Merging only with parts of a like size keeps the parts few and the work each time small.
    kept = sorted(kept, key=lambda part: size_of(part.files, catalog))
    while kept and pending:
        if size_of(kept[0].files, catalog) > min(2 * size_of(pending, catalog), PART_BYTES // 2):
            break
        pending = kept.pop(0).files + pending
    total = PART_BYTES
    for file in pending:
        if total >= PART_BYTES:
            kept.append(Part([]))
            total = 0
        kept[-1].files.append(file)
        total += catalog.files[file].stamp[0]
    return sorted(kept, key=lambda part: (catalog.files[part.files[0]].stamp[1], part.files[0]))


def read(
    files: list[str], catalog: Catalog, *, detail: bool, only: Collection[int] | None = None
) -> tuple[Part, Run]:
    """`only` has the keys of the traces that are wanted, if not all are."""
    owned, _ = catalog.shared_traces(files)
    outlines = [catalog.files[file] for file in files]
    named = {key for each in outlines for key in unpacked(each.prompts + each.mentions)}
    whole = catalog.files_about(named).union(files)
    needed = whole.union(*(catalog.holders[key] for key in owned))
    # Asked before reading: a writer that dies in between then makes the part stale, not wrong.
    living = alive({writer_of(file) for file in needed if not blocks.is_block(file)})
    if only is None:
        run = _read(files, needed, lambda file: None if file in whole else owned, catalog, detail)
    else:
        run = _read(files, needed, lambda _: only, catalog, detail)
    ids = {span.session_id for span in run.spans()} | {turn.id for turn in run.turns}
    ids.update(span.prompt_id for span in run.loose)
    subjects = packed(ids) + b"".join(each.mentions for each in outlines)
    still_open = {key_of(span.trace_id) for span in run.spans() if span.state != "ended"}
    holding = [f for f in needed if still_open.intersection(unpacked(catalog.files[f].traces))]
    part = Part(
        files,
        subjects,
        {writer: living[writer] for writer in living.keys() & map(writer_of, holding)},
    )
    part.digest = _digest(part, catalog)
    context = catalog.files_about(unpacked(subjects)) | catalog.last_files(part.watched)
    read_whole = {*filter(blocks.is_block, needed), *(whole if only is None else ())}
    if not context.union(holding) <= read_whole:
        run = _read(files, _inputs(part, catalog), lambda _: None, catalog, detail)
    part.notices, part.times = run.notices, times_in(run)
    return part, run


def _inputs(part: Part, catalog: Catalog) -> set[str]:
    owned, _ = catalog.shared_traces(part.files)
    context = catalog.files_about(unpacked(part.subjects)) | catalog.last_files(part.watched)
    return context.union(part.files, *(catalog.holders[key] for key in owned))


def _digest(part: Part, catalog: Catalog) -> str:
    stamps = [(file, catalog.files[file].stamp) for file in sorted(_inputs(part, catalog))]
    return digest([sorted(catalog.shared_traces(part.files)[1]), stamps, catalog.has_agent_work])


def _read(
    files: list[str],
    inputs: set[str],
    traces_in: Callable[[str], Collection[int] | None],
    catalog: Catalog,
    detail: bool,
) -> Run:
    """Read `inputs`, each whole or for some traces, and keep what belongs to `files`."""
    builder, own, members = RunBuilder(detail=detail, content=catalog.content), Run(), set(files)
    foreign_logs: list[Log] = []
    for file in sorted(inputs):
        logs, points, notices = len(builder.logs), len(builder.points), len(builder.notices)
        if blocks.is_block(file):
            blocks.read(file, builder)
            foreign_logs += builder.logs[logs:]
        else:
            _read_journal(file, traces_in(file), builder)
        if file in members:
            own.logs += builder.logs[logs:]
            own.points += builder.points[points:]
            own.notices += builder.notices[notices:]
    builder.journal.finish()
    keys = {key for file in files for key in unpacked(catalog.files[file].traces)}
    keys -= catalog.shared_traces(files)[1]
    read_traces = {span.trace_id for span in builder.spans}
    traces = {trace_id for trace_id in read_traces if key_of(trace_id) in keys}
    # Other attempts with a reviewed id stay until each review has found its turn.
    builder.spans = [
        span
        for span in builder.spans
        if span.trace_id in traces
        or key_of(span.prompt_id) in catalog.mentioned
        or (span.client and key_of(span.session_id) in catalog.mentioned)
    ]
    builder.add_logged_spans(foreign_logs)

    def is_own(span: Span) -> bool:
        if span.trace_id in read_traces:
            return span.trace_id in traces
        # A turn that was put together from log events goes with the first of them.
        return catalog.mentioned.get(key_of(span.session_id), files)[0] in members

    whole = builder.build(beside_agents=catalog.has_agent_work)
    own.turns = [turn for turn in whole.turns if is_own(turn.root)]
    own.loose = [*filter(is_own, whole.loose)]
    builder.close()
    estimate.add(own.turns)
    return own


def _read_journal(file: str, traces: Collection[int] | None, builder: RunBuilder) -> None:
    with contextlib.suppress(FileNotFoundError), open(file, "rb") as lines:
        builder.journal.read(lines if traces is None else _of(traces, lines), file, Path(file))


def _of(traces: Collection[int], lines: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of `traces`, and those of no trace."""
    find = search.TRACE_ID.search
    return (line for line in lines if not (found := find(line)) or zlib.crc32(found[1]) in traces)
