"""What every reading command shares: `[SOURCE...]`, `--all`, `--json` and notices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click
from msgspec.structs import replace

from agent_otel.cli import terminal
from agent_otel.notices import SourceError, listed
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs.index.selection import Selection, select
from agent_otel.runs.spans import Turn
from agent_otel.runs.windows import ALWAYS, Window, window

_WHEN = "a length of time ago such as 7d or 12h, a local date, or a date and a time"
sources_argument = click.argument("sources", nargs=-1, metavar="[SOURCE]...")
all_option = click.option(
    "--all", "everywhere", is_flag=True, help="Read the journals of all worktrees."
)

SOURCES_HELP = (
    "A SOURCE is a file, a folder, - for stdin, or the start of a prompt, session or trace id."
    " With no file or folder, this worktree's journal is read."
)


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the parameters `source`, which is what the user chose, and `as_json`."""

    @functools.wraps(command)
    def with_source(
        sources: tuple[str, ...],
        everywhere: bool,
        since: str | None,
        until: str | None,
        **rest: Any,
    ) -> None:
        command(source=chosen(sources, everywhere, window(since, until)), **rest)

    options = (
        sources_argument,
        all_option,
        click.option("--since", metavar="WHEN", help=f"Only turns that started since {_WHEN}."),
        click.option("--until", metavar="WHEN", help="Only turns that started until then."),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    )
    return functools.reduce(lambda done, option: option(done), reversed(options), with_source)


def chosen(sources: Sequence[str], everywhere: bool = False, within: Window = ALWAYS) -> Selection:
    """What the user named, with its notices and its progress on stderr."""
    found = select(sources, everywhere, within)
    return found._replace(notify=terminal.notice, progress=terminal.progress())


def with_content(source: Selection, content: ContentPolicy) -> Selection:
    """`source`, with another answer to whether content is kept than the switch gives."""
    policy = replace(source.content, mode=content.mode, prompts_only=content.prompts_only)
    return source._replace(content=policy)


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
