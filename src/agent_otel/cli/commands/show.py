"""`agent-otel show`: one turn as a tree, in the terminal or on a page."""

from pathlib import Path

import click

from agent_otel.cli import files, sources, terminal
from agent_otel.notices import SourceError
from agent_otel.privacy.policy import ALL_CONTENT, NO_CONTENT
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.spans import Turn
from agent_otel.settings.loading import load
from agent_otel.views import turns
from agent_otel.views.turn import styled, turn_data

_TREE_LINES = 150


@click.command(epilog=sources.SOURCES_HELP)
@sources.source_options
@click.option("--html", "page", type=files.FILE, help="Write a waterfall page to FILE.")
@click.option("--full", is_flag=True, help="Fold no spans.")
@click.option("--content", is_flag=True, help="Add prompts, arguments and results, if captured.")
def command(
    source: Selection,
    as_json: bool,
    page: Path | None,
    full: bool,
    content: bool,
) -> None:
    """Show one turn as a tree: the last, or the one that an id selects."""
    if page and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    policy = load().content if page else ALL_CONTENT if content else NO_CONTENT
    turn = _chosen(sources.with_content(source, policy))
    if turn and not as_json:
        turns.bring_up_to_now(turn)
    if turn is None:
        if page or as_json:
            raise SourceError("there is no turn to show.")
        terminal.echo(turns.there_are_none(source))
    elif page:
        from agent_otel.web import waterfall

        # A page is made to be passed on, so content that was captured for this machine only
        # goes into one only when it is asked for.
        for span in () if content else turn.spans:
            span.content = policy.sent(span.origin.policy.sent(span.content))
        files.write_page(page, waterfall.page(turn))
    elif as_json:
        terminal.print_json(turn_data(turn, content=content))
    else:
        limit = None if full else _TREE_LINES
        unfold = "--full shows them all."
        terminal.print_lines(styled(turn, terminal.width(), limit, content=content, unfold=unfold))
    if content and turn and not any(span.content for span in turn.spans):
        terminal.notice("this turn has no content to show. AGENT_OTEL_CONTENT=local keeps it.")


def _chosen(source: Selection) -> Turn | None:
    """The latest turn of those selected. A turn's own id beats a session's or a wrapper's."""
    found = source.run(last=None if source.ids else 1 + bool(source.paths)).turns
    found = [turn for turn in found if turn.id in source.ids] or found
    if len(found) > 1:
        amount = f"{len(found):,}" if source.ids else "several"
        terminal.notice(
            f"this is the last of {amount} turns. `agent-otel list` with the same"
            " arguments gives their ids: add one to see another."
        )
    return found[-1] if found else None
