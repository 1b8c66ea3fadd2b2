"""`agent-otel case`: a recorded turn as an evaluation case."""

from pathlib import Path

import click

from agent_otel.cli import files, sources, terminal
from agent_otel.cli.sources import one_turn
from agent_otel.conventions import OUTCOMES
from agent_otel.notices import SourceError, counted
from agent_otel.privacy.policy import NO_CONTENT
from agent_otel.runs.index.selection import Selection, select
from agent_otel.runs.rules import cases


@click.command(epilog=sources.SOURCES_HELP)
@click.argument("prompt_id")
@sources.source_options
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
    source: Selection,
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
    first = select([prompt_id])
    # With a file in place of the id, the journal is read only if --all asks for it.
    journals = () if first.paths and len(source.journals) < 2 else source.journals
    paths, ids = [*first.paths, *source.paths], [*first.ids, *source.ids]
    named = source._replace(paths=paths, journals=journals, ids=ids)
    turns = sources.with_content(named, NO_CONTENT).run().turns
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
