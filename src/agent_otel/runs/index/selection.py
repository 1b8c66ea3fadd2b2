"""What a user has asked to read, and the way to each view of it.

Large journals and files of OTLP lines go through the index, part by part. Anything else is read
whole, as one part.
"""

import contextlib
import functools
import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from agent_otel.notices import SourceError
from agent_otel.privacy.policy import NO_CONTENT, ContentPolicy
from agent_otel.runs import reading
from agent_otel.runs.formats import registry
from agent_otel.runs.index import catalog, parts, store
from agent_otel.runs.index.store import Index, Inputs, Job, Progress
from agent_otel.runs.spans import Run, Turn
from agent_otel.runs.windows import ALWAYS, Window
from agent_otel.settings import loading
from agent_otel.settings.paths import all_folders

_T = TypeVar("_T")
_R = TypeVar("_R")
# Less than this is read sooner than its index.
SMALL_BYTES = 4 << 20
_FILE_ENDINGS = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".gz", ".zst", ".pb")


class Selection(NamedTuple):
    paths: Sequence[str] = ()
    journals: Sequence[Path] = ()
    ids: Sequence[str] = ()
    window: Window = ALWAYS
    # What to keep of the content of foreign files.
    content: ContentPolicy = NO_CONTENT
    notify: Callable[[str], None] = lambda notice: None
    progress: Progress = lambda done, whole: None
    # What `run` has given, where the source cannot be read a second time.
    held: Run | None = None

    def once(self) -> "Selection":
        """The same, for more than one use. What has no index is read now, as it may be a pipe."""
        return self if self._index() else self._replace(held=self.run(detail=False))

    def run(self, *, last: int | None = None, detail: bool = True) -> Run:
        """All of it in memory, or its `last` turns."""
        if self.held is not None:
            return self.held
        # The newest records of a journal hold its last turns, unless those must end early.
        in_its_tail = self.window.until == ALWAYS.until and not reading.find_files(self.paths)[1]
        if last and not in_its_tail and (index := self._index()):
            with index, reading.collection_paused():
                return self._last(index, last, detail)
        # The latest turns are the latest since any time, but not the latest until one.
        limit = last if self.window.until == ALWAYS.until else None
        run = reading.read(
            self.paths,
            journals=self.journals,
            ids=self.ids,
            last=limit,
            detail=detail,
            content=self.content,
        )
        if run.unknown_ids:
            hint = (
                "" if self.paths or self.journals[1:] else " Add --all to look in every worktree."
            )
            raise SourceError(
                f"{run.unknown_ids[0]}: no such file, and no turn has an id that starts so.{hint}"
            )
        run = reading.latest(self.window.select(run), last)
        for notice in run.notices:
            self.notify(notice)
        return run

    def _last(self, index: Index, last: int, detail: bool) -> Run:
        index.results([], self.window)  # Each part then knows its times.
        kept = Run(notices=[*index.passed_over, *index.notices])
        known = [(part.times[1], part) for part in index.parts if part.times]
        for latest, part in sorted(known, key=itemgetter(0), reverse=True):
            if len(kept.turns) == last and latest < _start(kept.turns[0]):
                break
            if index.may_hold(part, self.window):
                run = self.window.select(parts.read(part.files, index.catalog, detail=detail)[1])
                kept.turns = sorted(run.turns + kept.turns, key=_start)[-last:]
        for notice in kept.notices:
            self.notify(notice)
        return kept

    def runs(self, *, detail: bool = True) -> Iterator[Run]:
        """Part by part, roughly oldest first."""
        if (index := self._index()) is None:
            yield self.run(detail=detail)
            return
        with index:
            for notice in index.passed_over:
                self.notify(notice)
            for run in index.runs(self.window, detail=detail):
                for notice in run.notices:
                    self.notify(notice)
                yield run

    def reduced(
        self,
        name: str,
        reduce: Callable[[Run], _T],
        shape: type[_T],
        merge: Callable[[Iterator[_T]], _R],
        *,
        detail: bool = False,
    ) -> _R:
        """`merge` of what `reduce` makes of each part. The index keeps those under `name`."""
        job = Job(name, functools.partial(_encoded, reduce), detail)

        def through(index: Index) -> _R:
            files = (each[name] for each in index.results([job], self.window))
            return merge(msgspec.json.decode(file.read_bytes(), type=shape) for file in files)

        with reading.collection_paused():
            return self.indexed(through, lambda: merge(iter([reduce(self.run(detail=detail))])))

    def indexed(self, through: Callable[[Index], _T], otherwise: Callable[[], _T]) -> _T:
        """`through` runs again, on temporary files, if the cache is full or deleted under it."""
        for keep in (True, False):
            if (index := self._index(keep=keep)) is None:
                break
            with index:
                try:
                    result = through(index)
                except (OSError, SourceError) as error:
                    if keep and (isinstance(error, OSError) or not index.is_whole()):
                        continue
                    raise
                for notice in (*index.passed_over, *index.notices):
                    self.notify(notice)
                return result
        return otherwise()

    def _index(self, *, keep: bool = True) -> Index | None:
        """None unless every source can be read in parts, and they are large or have an index."""
        if self.held or self.ids or reading.STDIN in self.paths:
            return None
        files, others = reading.find_files(self.paths, self.journals)
        tried = [path for path, named in others.items() if named or reading.may_be_a_run(path)]
        if not all(map(os.path.isfile, tried)):
            return None
        real = functools.cache(os.path.realpath)
        journals = dict.fromkeys(map(real, (*self.journals, *map(os.path.dirname, files))))
        files = [os.path.join(real(folder), name) for folder, name in map(os.path.split, files)]
        stamps = catalog.stamps_of([*files, *map(real, tried)])
        sources = [
            *filter(os.path.isdir, journals),
            *sorted(map(real, self.paths if tried else ())),
        ]
        if not sources:
            return None
        # Nothing is ever written beside another tool's files.
        home, *rest = [loading.load().folder, *sources] if tried else sources
        is_small = sum(stamp[0] for stamp in stamps.values()) <= SMALL_BYTES
        if is_small and not store.location(Path(home), rest).exists():
            return None
        formats = {}
        for path in tried:
            if (found := registry.line_format(path)) is None:
                return None
            formats[real(path)] = found.title
        inputs = Inputs(Path(home), rest, stamps, formats, self.content)
        index = Index(inputs, self.progress, keep=keep)
        index.passed_over = reading.passed_over(
            [path for path in others if not (others[path] or reading.may_be_a_run(path))]
        )
        return index

    def turns_of(self, traces: Collection[str]) -> Iterator[Turn]:
        """The turns of a few traces."""
        keys = set(map(catalog.key_of, traces))
        with contextlib.ExitStack() as stack:
            if (index := self._index()) is None:
                runs = iter([self.run(detail=False)])
            else:
                known = stack.enter_context(index).catalog
                holding = (
                    [file]
                    for file, outline in known.files.items()
                    if not keys.isdisjoint(catalog.unpacked(outline.traces))
                )
                runs = (parts.read(files, known, detail=False, only=keys)[1] for files in holding)
            yield from (turn for run in runs for turn in run.turns if turn.root.trace_id in traces)


def select(sources: Sequence[str], everywhere: bool = False, window: Window = ALWAYS) -> Selection:
    """Tell paths from ids, and name the journals that are to be read."""
    paths, ids = [], []
    for source in sources:
        if source == reading.STDIN or os.path.exists(source):
            paths.append(source)
        elif matches := sorted(glob.glob(source)):
            paths += matches
        elif not source or source.lower().endswith(_FILE_ENDINGS):
            raise SourceError(f"{source or repr(source)}: no such file or folder.")
        else:
            ids.append(source)
    settings = loading.load()
    journals = all_folders(settings.folder) if everywhere else [] if paths else [settings.folder]
    return Selection(paths, journals, ids, window, settings.content)


def _encoded(reduce: Callable[[Run], object], run: Run) -> bytes:
    return msgspec.json.encode(reduce(run))


def _start(turn: Turn) -> int:
    return turn.start or 0
