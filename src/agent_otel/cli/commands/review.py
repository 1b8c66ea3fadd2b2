"""`agent-otel review`: a later verdict on a turn, beside the outcome that the agent reported."""

import click

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.cli import terminal
from agent_otel.cli.sources import one_turn
from agent_otel.notices import SourceError
from agent_otel.runs import reading
from agent_otel.settings import loading
from agent_otel.views.text import safe


@click.command("review")
@click.argument("prompt_id")
@click.argument("outcome", metavar="OUTCOME", type=click.Choice(names.OUTCOMES, False))
@click.option("--reason", help="Why, in a few words. It is stored and exported as structure.")
def command(prompt_id: str, outcome: names.Outcome, reason: str | None) -> None:
    """Add your verdict to a recorded turn.

    The start of a prompt, session or trace id will do, if only one prompt has it. OUTCOME is
    completed, partial, needs_review, insufficient_data, refused, suspended, cancelled or failed.
    What the agent reported stays as it is, and the latest review stands.
    """
    current = loading.load()
    if current.disabled or not current.journal:
        switch = "OTEL_SDK_DISABLED" if current.disabled else "AGENT_OTEL_JOURNAL"
        raise SourceError(f"a review cannot be recorded while {switch} turns that off.")
    if not prompt_id:
        raise SourceError("the prompt id is empty.")
    found = reading.read(journals=[current.folder], ids=[prompt_id], detail=False, priced=False)
    turn = one_turn(found.turns, prompt_id)
    agent_trace.review(turn.id, outcome, reason)
    reported = turn.outcome or "no outcome"
    terminal.echo(safe(f"{turn.id}: reported {reported}, reviewed as {outcome}."))
