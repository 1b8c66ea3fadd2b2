"""`agent-otel report`: outcomes, cost, latency and findings over many turns."""

import difflib
from pathlib import Path

import click

from agent_otel.cli import files, terminal
from agent_otel.cli import sources as source
from agent_otel.notices import SourceError
from agent_otel.runs.reading import collection_paused
from agent_otel.runs.report.build import Report, report_of
from agent_otel.views import turns
from agent_otel.views.report_text import report_lines


@click.command(epilog=source.SOURCES_HELP)
@source.source_options
@click.option("--html", "page", type=files.FILE, help="Write a page with charts to FILE.")
@click.option(
    "--turns",
    "key",
    metavar="FIGURE",
    help="List the turns behind one figure, such as outcome=failed, tool=bash or review-queue.",
)
@click.option("--estimate-cost", is_flag=True, help="Also estimate the calls that report a cost.")
@collection_paused()
def command(
    sources: tuple[str, ...],
    everywhere: bool,
    as_json: bool,
    page: Path | None,
    key: str | None,
    estimate_cost: bool,
) -> None:
    """Sum up many turns: outcomes, cost, latency, tools and findings."""
    if page and (as_json or key):
        raise click.UsageError("--html goes with neither --json nor --turns.")
    found = source.load(sources, everywhere, detail=False).turns
    report = report_of(found, estimate_cost=estimate_cost)
    if key:
        _list_turns(report, key, as_json)
    elif as_json:
        terminal.print_json(report.as_data())
    elif page:
        from agent_otel.web import dashboard

        if not found:
            raise SourceError("there are no turns to report on.")
        files.write_page(page, dashboard.page(report, found))
    elif found:
        terminal.print_lines(report_lines(report, terminal.width()))
    else:
        terminal.echo(turns.there_are_none(sources))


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
        ids = turns.short_ids(report.turns)
        terminal.print_lines(turns.turn_table(rows, terminal.width(), [ids[at] for at in places]))
