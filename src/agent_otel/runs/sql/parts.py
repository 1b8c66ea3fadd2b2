"""A part is the rows of a few journal files: their logs, their metrics and the traces they own."""

import hashlib
from collections.abc import Iterator

import msgspec

from agent_otel.journal.folders import writer_of
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.spans import Run
from agent_otel.runs.sql.index import Index, alive

# The most journal that one part covers, and so about the most that one new turn has read again.
PART_BYTES = 16 << 20


class Part(msgspec.Struct):
    files: list[str]
    # The ids of its turns and sessions.
    subjects: list[str] = []
    # Whether each writer that may have left one of its spans open was alive.
    watched: dict[str, bool] = {}
    # Of everything that the rows were made from.
    digest: str = ""
    notices: list[str] = []
    has_content: bool = False
    # The name and size of its file for each table in which it has rows.
    stored: dict[str, tuple[str, int]] = {}


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value)).hexdigest()


def is_current(part: Part, index: Index) -> bool:
    return (
        all(name in index.entries for name in part.files)
        and part.watched == alive(index.folder, part.watched)
        and part.digest == _digest(part, index)
    )


def plan(kept: list[Part], index: Index) -> Iterator[list[str]]:
    """Group the files that no part covers. Small parts are taken out of `kept` to join them."""

    def size(files: list[str]) -> int:
        return sum(index.entries[name].stamp[0] for name in files)

    covered = {name for part in kept for name in part.files}
    pending = [name for name in index.entries if name not in covered]
    # Merging only with parts of a like size keeps the parts few and the work per query small.
    for part in sorted(kept, key=lambda part: size(part.files)):
        if size(part.files) > min(2 * size(pending), PART_BYTES // 2):
            break
        kept.remove(part)
        pending = part.files + pending
    files: list[str] = []
    total = 0
    for name in pending:
        files.append(name)
        total += size([name])
        if total >= PART_BYTES or name == pending[-1]:
            yield files
            files, total = [], 0


def build(files: list[str], index: Index) -> tuple[Part, Run]:
    traces = index.traces_of(files)
    needed = index.files_for(traces).union(files)
    # Asked before reading: a writer that dies in between then makes the part stale, not wrong.
    living = alive(index.folder, set(map(writer_of, needed)))
    run = _read(needed, files, set(traces), index)
    spans = list(run.spans())
    ids = {span.session_id for span in spans} | {turn.id for turn in run.turns}
    still_open = {span.trace_id for span in spans if span.state != "ended"}
    part = Part(
        files,
        subjects=[subject for subject in ids if subject],
        watched={w: living[w] for w in map(writer_of, index.files_for(still_open))},
        notices=run.notices,
        has_content=any(span.content for span in spans) or any(log.content for log in run.logs),
    )
    part.digest = _digest(part, index)
    if (inputs := _inputs(part, traces, index)) != needed:
        run = _read(inputs, files, set(traces), index)
    return part, run


def _inputs(part: Part, traces: list[str], index: Index) -> set[str]:
    return index.files_for(traces, part.subjects, part.watched).union(part.files)


def _digest(part: Part, index: Index) -> str:
    traces = index.traces_of(part.files)
    inputs = sorted(_inputs(part, traces, index))
    return digest([traces, [(name, index.entries[name].stamp) for name in inputs]])


def _read(inputs: set[str], files: list[str], traces: set[str], index: Index) -> Run:
    """Read `inputs`, and keep `traces` and what else `files` hold."""
    builder, own, members = RunBuilder(), Run(), set(files)

    for name in sorted(inputs):
        logs, points, notices = len(builder.logs), len(builder.points), len(builder.notices)
        builder.journal.read_files([index.folder / name])
        if name in members:
            own.logs += builder.logs[logs:]
            own.points += builder.points[points:]
            own.notices += builder.notices[notices:]
    builder.journal.finish()
    # Other attempts with a reviewed id stay until each review has found its turn.
    builder.spans = [
        s for s in builder.spans if s.trace_id in traces or s.prompt_id in index.mentioned
    ]
    whole = builder.build()
    own.turns = [turn for turn in whole.turns if turn.root.trace_id in traces]
    own.loose = [span for span in whole.loose if span.trace_id in traces]
    return own
