"""What every reading command shares: `[SOURCE...]`, `--all`, `--json` and notices."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from agent_otel.cli import terminal
from agent_otel.notices import SourceError, listed
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs import reading
from agent_otel.runs.spans import Run, Turn
from agent_otel.settings import loading
from agent_otel.settings.paths import all_folders

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE_ENDINGS = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".gz", ".zst", ".pb")

sources_argument = click.argument("sources", nargs=-1, metavar="[SOURCE]...")
all_option = click.option(
    "--all", "everywhere", is_flag=True, help="Read the journals of all worktrees."
)

SOURCES_HELP = (
    "A SOURCE is a file, a folder, - for stdin, or the start of a prompt, session or trace id."
    " With no file or folder, this worktree's journal is read."
)


def source_options(command: _Command) -> _Command:
    """Give a command the parameters `sources`, `everywhere` and `as_json`."""
    json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    return sources_argument(all_option(json_option(command)))


def select(
    sources: Sequence[str], everywhere: bool = False
) -> tuple[list[str], list[Path], list[str]]:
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
    folder = loading.load().folder
    journals = all_folders(folder) if everywhere else [] if paths else [folder]
    return paths, journals, ids


def read(
    sources: Sequence[str],
    everywhere: bool = False,
    *,
    last: int | None = None,
    detail: bool = True,
    content: ContentPolicy | None = None,
) -> Run:
    """Read what the user named, as `reading.read` does. `content` defaults to the switch."""
    paths, journals, ids = select(sources, everywhere)
    policy = loading.load().content
    content = (
        replace(policy, mode=content.mode, prompts_only=content.prompts_only) if content else policy
    )
    run = reading.read(paths, journals=journals, ids=ids, last=last, detail=detail, content=content)
    if run.unknown_ids:
        hint = "" if everywhere or paths else " Add --all to look in every worktree."
        raise SourceError(
            f"{run.unknown_ids[0]}: no such file, and no turn has an id that starts so.{hint}"
        )
    return run


def load(sources: Sequence[str], everywhere: bool = False, **options: Any) -> Run:
    """`read` for a command: notices go to stderr."""
    run = read(sources, everywhere, **options)
    for notice in run.notices:
        terminal.notice(notice)
    return run


def one_turn(turns: list[Turn], prefix: str) -> Turn:
    """`turns` are those that `prefix` selected. An id that was used again stands for its latest."""
    by_id = {turn.id: turn for turn in turns}
    # It may also be the id of a session, or of the `agent-otel run` around other turns.
    if prefix in by_id:
        return by_id[prefix]
    if not by_id:
        raise SourceError(f"{prefix}: no turn in this worktree has an id that starts so.")
    if len(by_id) > 1:
        raise SourceError(
            f"{prefix}: {len(by_id)} prompts match ({listed(list(by_id))}). Name one."
        )
    return turns[-1]
