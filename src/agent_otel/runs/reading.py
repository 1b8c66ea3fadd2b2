"""Reads any mix of sources into one `Run`."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent_otel import conventions as names
from agent_otel.journal import folders, search
from agent_otel.notices import SourceError, counted, listed
from agent_otel.privacy.policy import NO_CONTENT, ContentPolicy
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.json_values import LookAlike, UnknownFormat
from agent_otel.runs.prices import estimate
from agent_otel.runs.spans import Run, Turn
from agent_otel.runs.turns import is_plain
from agent_otel.semantics.coerce import text

STDIN = "-"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".protobuf", ".otlp", ".gz", ".zst")
_BYTES_PER_TURN = 16 << 10
# How much further to look for a parent that may be in no journal at all, or for an id.
_PATIENCE = 1 << 20


def read(
    paths: Sequence[str | os.PathLike[str]] = (),
    *,
    journals: Sequence[Path] = (),
    ids: Sequence[str] = (),
    last: int | None = None,
    detail: bool = True,
    content: ContentPolicy = NO_CONTENT,
    priced: bool = True,
) -> Run:
    """Read files, folders and "-" in any format, and `journals`, which need not exist.

    `ids` keeps the turns that these ids, or starts of ids, select, and `last` the latest so many
    of them; in a journal, both avoid decoding the rest. Without `detail`, spans keep their columns
    and only the attributes that facts and findings need, and logs and metric points are left out.
    `content` says what to keep, scrubbed, of the content of foreign files. `priced` adds
    estimates of cost.
    """
    run = _read(paths, journals, ids, last, RunBuilder(detail=detail, content=content))
    if priced:
        estimate.add(run.turns)
    return run


def _read(
    paths: Sequence[str | os.PathLike[str]],
    journals: Sequence[Path],
    ids: Sequence[str],
    last: int | None,
    builder: RunBuilder,
) -> Run:
    try:
        with collection_paused():
            files, others = find_files(paths, journals)
            if (ids or last) and not others:
                return latest(_read_few(files, ids, last), last)
            builder.journal.read_files(map(Path, files))
            stored_logs = len(builder.logs)
            _read_others(others, builder, found_any=bool(files))
            # In a journal, spans are on their way: `agent-otel run` asks the client for them.
            builder.add_logged_spans(builder.logs[stored_logs:])
            return latest(_selected(builder.build(), ids), last)
    except OSError as error:
        raise SourceError(f"{error.filename or STDIN}: {error.strerror}.") from None


def find_files(
    paths: Sequence[str | os.PathLike[str]], journals: Sequence[Path] = ()
) -> tuple[list[str], dict[str, bool]]:
    """The journals' data files, and the other files with whether each was asked for by name."""
    files = [file for folder in journals for file in folders.data_files(folder)]
    others: dict[str, bool] = {}
    for path in paths:
        _expand(os.fspath(path), files, others)
    return list(dict.fromkeys(files)), others


def may_be_a_run(path: str) -> bool:
    """Whether a file in a folder is opened."""
    return path.lower().endswith(_SUFFIXES)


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


def _expand(path: str, files: list[str], others: dict[str, bool]) -> None:
    if path == STDIN or not os.path.isdir(path):
        others[os.path.normpath(path)] = True
        return
    for folder, inner, found in os.walk(os.path.normpath(path)):
        is_journal = folders.holds_journal(folder)
        skipped = folders.SUBFOLDERS if is_journal else ("node_modules",)
        inner[:] = sorted(name for name in inner if name not in skipped and name[0] != ".")
        files += folders.data_files(folder) if is_journal else ()
        for name in sorted(found, key=_natural):
            if name[0] != "." and not (is_journal and folders.data_name(name)):
                others.setdefault(os.path.join(folder, name), False)
    if not files and not others and not os.path.isdir(os.path.join(path, "state")):
        raise SourceError(f"{path}: this folder holds no file.")


def _natural(name: str) -> str:
    """Sorts run-2 before run-10: a resumed thread's usage depends on the order of its files."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _read_others(others: dict[str, bool], builder: RunBuilder, *, found_any: bool) -> None:
    unknown: dict[str, UnknownFormat | None] = {}
    # A file may be named twice, as by its folder and by a link.
    for path, named in {os.path.realpath(item[0]): item for item in others.items()}.values():
        try:
            if path == STDIN:
                if sys.stdin is None:
                    raise SourceError("<stdin>: it is closed.")
                registry.read(sys.stdin.buffer, "<stdin>", None, builder)
            elif named or may_be_a_run(path):
                with open(path, "rb") as stream:
                    registry.read(stream, path, Path(path), builder)
            else:
                unknown[path] = None
        except UnknownFormat as error:
            if named:
                raise
            unknown[path] = error
    if unknown and len(unknown) == len(others) and not found_any:
        endings = ", ".join(_SUFFIXES)
        none = SourceError(
            f"{os.path.commonpath(list(unknown))}: no file's name ends in {endings}."
        )
        raise next(filter(None, unknown.values()), none)
    builder.notices += [str(why) for why in unknown.values() if isinstance(why, LookAlike)]
    builder.notices += passed_over([*unknown])


def passed_over(paths: list[str]) -> list[str]:
    said = f"passed over {counted(len(paths), 'file')} with no run that is read: {listed(paths)}."
    return [said] if paths else []


def _read_few(files: list[str], ids: Sequence[str], last: int | None) -> Run:
    def build(excerpts: search.Excerpts) -> Run:
        builder = RunBuilder()
        for file in sorted(excerpts):
            with contextlib.suppress(FileNotFoundError):
                builder.journal.read(excerpts[file], str(file), file)
        return _selected(builder.build(), ids)

    run = _last_turns(files, last, build, selective=bool(ids)) if last else None
    # The start of an id selects only if no turn has all of it, which the newest cannot tell.
    if run and all(any(turn.is_named(word) for turn in run.turns) for word in ids):
        return run
    run = build(search.with_ids(files, list(ids)))
    # A review may belong to a later turn with the same id, which was not asked for.
    reviewed = {turn.id for turn in run.turns if turn.review}.difference(ids)
    return build(search.with_ids(files, [*ids, *reviewed])) if reviewed else run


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


def latest(run: Run, last: int | None) -> Run:
    return _only(run, run.turns[-last:]) if last and len(run.turns) > last else run


def _only(run: Run, kept: list[Turn]) -> Run:
    traces = {turn.root.trace_id for turn in kept}
    traces.update(turn.wrapper.trace_id for turn in kept if turn.wrapper)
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
    traces.update(span.trace_id for span in run.loose if span.prompt_id in prompts)
    loose = [span for span in run.loose if span.trace_id in traces]
    return Run(kept, loose, logs, points, run.notices, run.unknown_ids)


def _last_turns(
    files: list[str], last: int, build: Callable[[search.Excerpts], Run], *, selective: bool
) -> Run | None:
    """The run that `build` makes of the newest records, once its `last` turns are whole.

    A `selective` build keeps few turns, and None says that they are not among the newest.
    """
    tails = search.Tails(files)
    size = (last + 2) * _BYTES_PER_TURN
    give_up = None
    while True:
        tails.extend(size)
        run = build(tails.excerpts())
        frontier = tails.frontier
        if frontier is None:
            return run
        turns = run.turns[-last:]
        size = 2 * tails.size + 1
        if len(turns) < last:
            if selective and tails.size > _PATIENCE:
                return None
        elif tails.size < _PATIENCE and all(map(is_plain, turns)):
            continue  # They are housekeeping if an agent's turn comes before them.
        elif all((turn.start or 0) > frontier and not _is_fragment(turn) for turn in turns):
            if not any(turn.spans[0].parent_id and not turn.wrapper for turn in turns):
                return run
            if give_up is not None and tails.size >= give_up:
                return run
            if give_up is None:
                tails.favour_live_writers()
                size = give_up = tails.size + _PATIENCE // 4


def _is_fragment(turn: Turn) -> bool:
    """Whether the turn certainly began in a span of ours that has not been read."""
    root = turn.root
    if root.kind == "interaction":
        return root.extras.nested or bool(root.attributes.get(names.RESUMED))
    return root.parent_id is not None and root.origin.scope is None and not root.extras.remote
