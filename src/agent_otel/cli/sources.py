"""What every reading command shares: `[SOURCE...]`, `--all`, `--json`, notices and exit 2."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import click

from agent_otel.cli import terminal
from agent_otel.journal import folders
from agent_otel.runs import reading
from agent_otel.runs.errors import SourceError
from agent_otel.runs.spans import Run
from agent_otel.settings import options

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE_ENDINGS = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".gz")

sources_argument = click.argument("sources", nargs=-1, metavar="[SOURCE]...")
all_option = click.option(
    "--all", "everywhere", is_flag=True, help="Read the journals of all worktrees."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

SOURCES_HELP = (
    "A SOURCE is a file, a folder, - for stdin, or the start of a prompt, session or trace id."
    " With no file or folder, this worktree's journal is read."
)


class InputError(click.ClickException):
    """Ends the command with one line on stderr and exit status 2."""

    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        terminal.notice(self.message)


class Selection(NamedTuple):
    paths: list[str]
    journals: list[Path]
    ids: list[str]


def source_options(command: _Command) -> _Command:
    """Give a command the parameters `sources`, `everywhere` and `as_json`."""
    return sources_argument(all_option(json_option(command)))


@contextlib.contextmanager
def input_errors() -> Iterator[None]:
    """Turn a `SourceError` into an `InputError`."""
    try:
        yield
    except SourceError as error:
        raise InputError(str(error)) from None


def select(sources: Sequence[str], everywhere: bool = False) -> Selection:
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
    folder = options.load().folder
    journals = folders.all_folders(folder) if everywhere else [] if paths else [folder]
    return Selection(paths, journals, ids)


def read(
    sources: Sequence[str],
    everywhere: bool = False,
    *,
    last: int | None = None,
    detail: bool = True,
    content: bool | None = None,
) -> Run:
    """Read what the user named, as `reading.read` does. `content` defaults to the switch."""
    paths, journals, ids = select(sources, everywhere)
    if content is None:
        content = content_allowed()
    run = reading.read(paths, journals=journals, ids=ids, last=last, detail=detail, content=content)
    if run.unknown_ids:
        hint = "" if everywhere or paths else " Add --all to look in every worktree."
        raise SourceError(
            f"{run.unknown_ids[0]}: no such file, and no turn has an id that starts so.{hint}"
        )
    return run


def load(sources: Sequence[str], everywhere: bool = False, **options: Any) -> Run:
    """`read` for a command: notices go to stderr, and bad input ends it with exit status 2."""
    with input_errors():
        run = read(sources, everywhere, **options)
    for notice in run.notices:
        terminal.notice(notice)
    return run


def content_allowed(*, leaving: bool = False) -> bool:
    """Whether foreign content may be kept on this machine or, if `leaving`, sent from it."""
    current = options.load()
    allowed = ("export",) if leaving else ("local", "export")
    return current.content in allowed and not current.prompts_only
