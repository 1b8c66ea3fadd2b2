"""Reads any mix of sources into one `Run`."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from agent_otel import conventions as names
from agent_otel.journal.records import FORMAT, Log
from agent_otel.runs import recent, turns
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.coerce import text
from agent_otel.runs.errors import SourceError
from agent_otel.runs.formats.claude_code import logs
from agent_otel.runs.formats.files import Formats, UnknownFormat
from agent_otel.runs.formats.journal import JournalReader, is_data_file
from agent_otel.runs.formats.json_values import Source
from agent_otel.runs.spans import Review, Run, Turn

STDIN = "-"
_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read(
    paths: Sequence[str | os.PathLike[str]] = (),
    *,
    journals: Sequence[Path] = (),
    ids: Sequence[str] = (),
    last: int | None = None,
    detail: bool = True,
    content: bool = False,
) -> Run:
    """Read files, folders and "-" in any format, and `journals`, which need not exist.

    `ids` keeps the turns that these ids, or starts of ids, select, and `last` the latest so many
    of them; in a journal, both avoid decoding the rest. Without `detail`, spans keep their columns
    and only the attributes that facts and findings need, and logs and metric points are left out.
    `content` keeps the content of foreign files, scrubbed.
    """
    try:
        with collection_paused():
            files = [file for folder in journals for file in journal_files(folder)]
            others: dict[str, bool] = {}
            for path in paths:
                _expand(os.fspath(path), files, others)
            files = list(dict.fromkeys(files))
            if (ids or last) and not others:
                return _latest(_read_few(files, ids, last), last)
            builder = RunBuilder(detail=detail, content=content)
            journal = JournalReader(builder)
            journal.read_files(map(Path, files))
            stored_logs = len(builder.logs)
            _read_others(others, Formats(builder, journal), found_any=bool(files))
            # In a journal, spans are on their way: `agent-otel run` asks Claude Code for them.
            logged = logs.spans_from(builder.logs[stored_logs:], builder.spans)
            builder.spans += [*map(builder.trim, logged)]
            journal.finish()
            return _latest(_selected(assemble(builder), ids), last)
    except OSError as error:
        raise SourceError(f"{error.filename or STDIN}: {error.strerror}.") from None


def journal_files(folder: str | os.PathLike[str]) -> list[str]:
    """The data files of a journal folder, in no order. A missing folder has none."""
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if is_data_file(name)]
    except FileNotFoundError:
        return []


def assemble(builder: RunBuilder) -> Run:
    """Group what the readers found."""
    found, loose = turns.group(builder.spans)
    for spans in builder.apart:
        more, outside = turns.group(spans)
        found += map(_with_stated_review, more)
        loose += outside
    logs.add_costs(builder.spans, builder.logs)
    found.sort(key=lambda turn: turn.start or turn.end or 0)
    if reviews := _reviews_in(builder.logs):
        for turn in found:
            # An id may be used again, and yesterday's verdict is not on today's attempt.
            if (review := reviews.get(turn.id)) and review.time >= (turn.start or 0):
                turn.review = review
    return Run(found, loose, builder.logs, builder.points, builder.notices)


def _reviews_in(logs: Iterable[Log]) -> dict[str, Review]:
    """The latest review of each prompt."""
    reviews: dict[str, Review] = {}
    for log in sorted((log for log in logs if log.name == names.EVENT_REVIEW), key=_time):
        said = log.attributes
        prompt_id, outcome = text(said.get(names.PROMPT_ID)), text(said.get(names.REVIEW_OUTCOME))
        if prompt_id and outcome:
            reason = text(said.get(names.REVIEW_REASON))
            reviews[prompt_id] = Review(prompt_id, outcome, reason, log.time)
    return reviews


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Spans form no cycles, and looking for some among millions takes longer than reading them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _with_stated_review(turn: Turn) -> Turn:
    """A portable file has no log events, so it carries a review on the turn's root."""
    said = turn.root.attributes
    if outcome := text(said.get(names.REVIEW_OUTCOME)):
        turn.review = Review(turn.id, outcome, text(said.get(names.REVIEW_REASON)), turn.end or 0)
    return turn


def _time(log: Log) -> int:
    return log.time


def _expand(path: str, files: list[str], others: dict[str, bool]) -> None:
    """Sort a path's files into a journal's and the others, noting which were asked for by name."""
    if path == STDIN or not os.path.isdir(path):
        others[os.path.normpath(path)] = True
        return
    for folder, inner, found in os.walk(os.path.normpath(path)):
        own = [os.path.join(folder, name) for name in found if is_data_file(name)]
        is_journal = bool(own) and _has_header(own[0])
        skipped = ("state", "cache") if is_journal else ("node_modules",)
        inner[:] = sorted(name for name in inner if name not in skipped and name[0] != ".")
        files += own if is_journal else ()
        for name in sorted(found, key=_natural):
            wanted = name.lower().endswith(_SUFFIXES) and name[0] != "."
            if wanted and not (is_journal and is_data_file(name)):
                others.setdefault(os.path.join(folder, name), False)
    if not files and not others and not os.path.isdir(os.path.join(path, "state")):
        raise SourceError(f"{path}: this folder holds no .json, .jsonl or .ndjson file.")


def _natural(name: str) -> str:
    """Sorts run-2 before run-10: a resumed thread's usage depends on the order of its files."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _has_header(file: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(file, "rb") as stream:
        start = stream.read(128)
        return not start or FORMAT.encode() in start
    return True


def _read_others(others: dict[str, bool], formats: Formats, *, found_any: bool) -> None:
    unknown: list[UnknownFormat] = []
    # A file may be named twice, as by its folder and by a link.
    for path, named in {os.path.realpath(item[0]): item for item in others.items()}.values():
        try:
            if path == STDIN:
                if sys.stdin is None:
                    raise SourceError("<stdin>: it is closed.")
                formats.read(Source(cast(io.BufferedReader, sys.stdin.buffer), "<stdin>"), None)
            else:
                with open(path, "rb") as stream:
                    formats.read(Source(stream, path), Path(path))
        except UnknownFormat as error:
            if named:
                raise
            unknown.append(error)
    if unknown and len(unknown) == len(others) and not found_any:
        raise unknown[0]
    formats.builder.notices += [f"{error.name}: skipped, as it holds no run." for error in unknown]


def _read_few(files: list[str], ids: Sequence[str], last: int | None) -> Run:
    def build(excerpts: recent.Excerpts) -> Run:
        builder = RunBuilder()
        journal = JournalReader(builder)
        for file in sorted(excerpts):
            with contextlib.suppress(FileNotFoundError):
                journal.read(excerpts[file], str(file), file)
        journal.finish()
        return _selected(assemble(builder), ids)

    run = recent.last_turns(files, last, build, selective=bool(ids)) if last else None
    # The start of an id selects only if no turn has all of it, which the newest cannot tell.
    if run and all(any(turn.is_named(word) for turn in run.turns) for word in ids):
        return run
    return build(recent.with_ids(files, list(ids)))


def _selected(run: Run, ids: Sequence[str]) -> Run:
    if not ids:
        return run
    found = {word: _selected_by(word, run.turns) for word in ids}
    kept = set().union(*found.values())
    run.unknown_ids = [word for word, some in found.items() if not some]
    return _only(run, [turn for turn in run.turns if turn in kept])


def _selected_by(word: str, among: list[Turn]) -> list[Turn]:
    """A whole id beats the longer ones that it begins, or "task-1" would bring in "task-10"."""
    start = word.lower()
    return [turn for turn in among if turn.is_named(word)] or [
        turn for turn in among if any(whole.startswith(start) for whole in turn.ids)
    ]


def _latest(run: Run, last: int | None) -> Run:
    return _only(run, run.turns[-last:]) if last and len(run.turns) > last else run


def _only(run: Run, kept: list[Turn]) -> Run:
    traces = {turn.root.trace_id for turn in kept}
    prompts = {turn.id for turn in kept}
    prompts.update(t.wrapper.prompt_id for t in kept if t.wrapper and t.wrapper.prompt_id)
    logs = [
        log
        for log in run.logs
        if log.trace_id in traces or text(log.attributes.get(names.PROMPT_ID)) in prompts
    ]
    sessions = {turn.root.session_id for turn in kept} - {None}
    points = [
        point
        for point in run.points
        if text(point.attributes.get(names.SESSION_ID)) in sessions
        or text((point.resource or {}).get(names.PROMPT_ID)) in prompts
    ]
    loose = [span for span in run.loose if span.trace_id in traces]
    return Run(kept, loose, logs, points, run.notices, run.unknown_ids)
