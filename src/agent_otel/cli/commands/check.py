"""`agent-otel check`: release gates on what the trace shows."""

from pathlib import Path

import click

from agent_otel.cli import files, sources, tabular, terminal
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.rules import file as rule_file
from agent_otel.runs.rules.judge import judge
from agent_otel.runs.sql.database import Data
from agent_otel.views import verdicts


def _print_starter(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        terminal.echo(rule_file.STARTER.read_text("utf-8").rstrip())
        context.exit()


@click.command(epilog=sources.SOURCES_HELP)
@click.argument("rules")
@sources.source_options
@click.option("--baseline", multiple=True, metavar="SOURCE", help="The runs to compare with.")
@click.option("--no-baseline", is_flag=True, help="Skip the comparisons instead of failing them.")
@click.option("--junit", type=files.FILE, help="Also write JUnit XML. With -, print only that.")
@click.option("--markdown", type=files.FILE, help="Also write Markdown. With -, print only that.")
@tabular.timeout_option
@click.option(
    "--starter",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_starter,
    help="Print a rule file to start from.",
)
def command(
    rules: str,
    source: Selection,
    as_json: bool,
    baseline: tuple[str, ...],
    no_baseline: bool,
    junit: Path | None,
    markdown: Path | None,
    timeout: float,
) -> None:
    """Check runs against rules, for CI.

    RULES is a TOML file of rules, a case, or a folder of them. The exit status is 1 if a rule of
    severity "block" fails. A rule with no data fails.
    """
    if baseline and no_baseline:
        raise click.UsageError("Give --baseline or --no-baseline, not both.")
    if as_json + [junit, markdown].count(files.STDOUT) > 1:
        raise click.UsageError("Only one of --json, --junit and --markdown can go to stdout.")
    loaded = rule_file.load(rules)
    found = judge(
        loaded,
        Data(source),
        Data(sources.chosen(baseline)) if baseline else None,
        skip_comparisons=no_baseline,
        seconds=timeout,
    )
    printed = None
    for target, render, endings in (
        (junit, verdicts.as_junit, (".xml",)),
        # The file that GitHub gives a step for its summary has no ending.
        (markdown, verdicts.as_markdown, (".md", "")),
    ):
        if target == files.STDOUT:
            printed = render(found)
        elif target is not None:
            files.write(target, [f"{render(found)}\n".encode()], endings, parents=True)
    if not (baseline or no_baseline) and any(r.compares for file in loaded for r in file.rules):
        terminal.notice("some rules compare runs. Add --baseline SOURCE, or --no-baseline.")
    try:
        if as_json:
            terminal.print_json({"passed": not verdicts.blocks(found), "rules": found})
        elif printed is None:
            terminal.echo(verdicts.as_text(found))
        else:
            terminal.echo(printed, utf8=True)
    finally:
        # Printing ends quietly, with status 0, when a pipe is closed. A gate must not.
        if verdicts.blocks(found):
            raise SystemExit(1)
