"""`agent-otel report`: outcomes, cost, latency and findings over many turns."""

import difflib
from pathlib import Path

import click

from agent_otel.cli import files, sources, terminal
from agent_otel.notices import SourceError
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.reading import collection_paused
from agent_otel.runs.report import groups
from agent_otel.runs.report.build import Report, report_of
from agent_otel.views import turns
from agent_otel.views.report_text import group_lines, report_lines


@click.command(epilog=sources.SOURCES_HELP)
@sources.source_options
@click.option("--html", "page", type=files.FILE, help="Write a page with charts to FILE.")
@click.option(
    "--turns",
    "key",
    metavar="FIGURE",
    help="List the turns behind one figure, such as outcome=failed, tool=bash or review-queue.",
)
@click.option(
    "--by",
    type=click.Choice(groups.KEYS, case_sensitive=False),
    help="Give one row of counts for each day, session, model and so on.",
)
@click.option("--estimate-cost", is_flag=True, help="Also estimate the calls that report a cost.")
@collection_paused()
def command(
    source: Selection,
    as_json: bool,
    page: Path | None,
    key: str | None,
    by: str | None,
    estimate_cost: bool,
) -> None:
    """Sum up many turns: outcomes, cost, latency, tools and findings."""
    if page and (as_json or key):
        raise click.UsageError("--html goes with neither --json nor --turns.")
    if by and (page or key):
        raise click.UsageError("--by goes with neither --html nor --turns.")
    if by:
        _print_groups(
            source, by, groups.groups_of(source, by, estimate_cost=estimate_cost), as_json
        )
        return
    source = source.once() if page else source
    report = report_of(source, estimate_cost=estimate_cost)
    if key:
        _list_turns(report, key, as_json)
    elif as_json:
        terminal.print_json(*report.as_json())
    elif page:
        from agent_otel.web import dashboard

        if not report.turn_count:
            raise SourceError("there are no turns to report on.")
        files.write_page(page, dashboard.page(report, source))
    elif report.turn_count:
        terminal.print_lines(report_lines(report, terminal.width()))
    else:
        terminal.echo(turns.there_are_none(source))


def _print_groups(source: Selection, by: str, found: list[groups.Group], as_json: bool) -> None:
    if as_json:
        terminal.print_json(found)
    elif found:
        terminal.print_lines(group_lines(by, found, terminal.width()))
    else:
        terminal.echo(
            f"No {by} calls were found."
            if by in ("model", "tool")
            else turns.there_are_none(source)
        )


def _list_turns(report: Report, key: str, as_json: bool) -> None:
    figures = {figure.key: figure for figure in report.figures()}
    if key not in figures:
        nearest = ", ".join(difflib.get_close_matches(key, figures, n=5, cutoff=0))
        raise SourceError(f"this report has no figure {key}. The nearest are: {nearest}.")
    places = figures[key].turns.places
    rows = [report.turns[at] for at in places]
    if as_json:
        terminal.print_json(rows)
    else:
        ids = turns.some_short_ids(report.turns, places)
        terminal.print_lines(turns.turn_table(rows, terminal.width(), [ids[at] for at in places]))
