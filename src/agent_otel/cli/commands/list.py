"""`agent-otel list`: the latest turns."""

import click
import msgspec

from agent_otel.cli import sources, terminal
from agent_otel.runs.audit import summary_of
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.index.selection import Selection
from agent_otel.views import turns


@click.command(epilog=sources.SOURCES_HELP)
@sources.source_options
@click.option(
    "-n",
    "--last",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    metavar="N",
    help="How many turns to list.",
)
def command(source: Selection, as_json: bool, last: int) -> None:
    """List the latest turns, newest first."""
    found = source.run(last=last + 1, detail=False).turns[::-1]
    if not as_json:
        for turn in found:
            turns.bring_up_to_now(turn)
    latest = [(turn, facts_of(turn), findings_of(turn)) for turn in found[:last]]
    if as_json:
        terminal.print_json(
            [{**msgspec.structs.asdict(facts), "findings": noted} for _, facts, noted in latest]
        )
    elif rows := [summary_of(*known) for known in latest]:
        terminal.print_lines(turns.turn_table(rows, terminal.width(), turns.short_ids(rows)))
    else:
        terminal.echo(turns.there_are_none(source))
    if len(found) > last:
        terminal.notice(f"there are more turns than these {last:,}: -n lists more.")
