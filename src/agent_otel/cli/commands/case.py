"""`agent-otel case`: a recorded turn as an evaluation case."""

from pathlib import Path

import click

from agent_otel.cli import files, terminal
from agent_otel.cli import sources as inputs
from agent_otel.cli.sources import one_turn
from agent_otel.conventions import OUTCOMES
from agent_otel.notices import SourceError, counted
from agent_otel.privacy.policy import NO_CONTENT
from agent_otel.runs.rules import cases


@click.command(epilog=inputs.SOURCES_HELP)
@click.argument("prompt_id")
@inputs.source_options
@click.option(
    "-o",
    "--output",
    type=files.FILE,
    default=files.STDOUT,
    help="Write the case to this new file, instead of printing it.",
)
@click.option(
    "--expect",
    type=click.Choice(OUTCOMES, case_sensitive=False),
    help="The right outcome. By default it is the review's, else completed.",
)
def command(
    prompt_id: str,
    sources: tuple[str, ...],
    everywhere: bool,
    as_json: bool,
    output: Path,
    expect: str | None,
) -> None:
    """Turn a bad turn into a test case.

    The case is TOML: the turn's task, criteria, risk and expected outcome, and rules drafted from
    its findings, which fail on that turn. `agent-otel check` runs it.
    """
    to_file = output != files.STDOUT
    if to_file and as_json:
        raise click.UsageError("A case file is TOML. Give --output or --json, not both.")
    if to_file and output.exists():
        raise SourceError(f"{output}: this file exists, and may have been edited.")
    turns = inputs.load((prompt_id, *sources), everywhere, content=NO_CONTENT).turns
    drafted = cases.draft(one_turn(turns, prompt_id), expect)
    if as_json:
        terminal.print_json(cases.as_json(drafted))
    elif to_file:
        files.write(output, [f"{cases.as_toml(drafted)}\n".encode()], parents=True)
        terminal.notice(f"wrote {counted(len(drafted.rules), 'rule')} to {output}.")
    else:
        terminal.echo(cases.as_toml(drafted), utf8=True)
    if not drafted.fails:
        terminal.notice(
            "this turn has no findings and the expected outcome, so it passes its own case."
            " Give --expect, or add a rule for what went wrong."
        )
