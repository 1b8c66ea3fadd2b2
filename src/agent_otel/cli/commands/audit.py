"""`agent-otel audit`: the facts and findings of a run."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from agent_otel.cli import files, sources, terminal
from agent_otel.notices import SourceError
from agent_otel.runs.audit import audit_of
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.to_portable import portable_lines
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.spans import Run
from agent_otel.runs.windows import ALWAYS
from agent_otel.settings.loading import load


@click.command(epilog=f"{sources.SOURCES_HELP} A file may be {registry.titles()}.")
@sources.source_options
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the latest N turns.")
@click.option("--estimate-cost", is_flag=True, help="Also estimate the calls that report a cost.")
@click.option(
    "--portable",
    type=files.FILE,
    help="Also write the run in the portable trace format. With -, print only that.",
)
def command(
    source: Selection,
    as_json: bool,
    last: int | None,
    estimate_cost: bool,
    portable: Path | None,
) -> None:
    """Give the facts and findings of a run."""
    if last or portable is not None:
        source = source._replace(held=source.run(last=last, detail=portable is not None))
    if portable is not None:
        _write_portable(source.run(), portable, source.paths)
        if portable == files.STDOUT:
            return
    audit = audit_of(source, estimate_cost=estimate_cost)
    if as_json:
        terminal.print_json(audit.as_json())
    elif audit.totals.spans:
        from agent_otel.views import audit_text

        terminal.print_lines(audit_text.audit_lines(audit, terminal.width()))
    elif source.window != ALWAYS:
        terminal.echo("No turn started in that time.")
    elif source.paths or source.ids:
        terminal.echo("No spans found. Log events and metrics alone are for `agent-otel query`.")
    else:
        terminal.echo("No runs are recorded here yet.")


def _write_portable(run: Run, path: Path, read: Sequence[str]) -> None:
    chunks = portable_lines(run, content=load().content)
    if path == files.STDOUT:
        try:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        except OSError as error:
            terminal.leave_if_unread(error)
    elif path.exists() and any(os.path.exists(s) and path.samefile(s) for s in read):
        raise SourceError(f"{path}: --portable would overwrite its own source.")
    else:
        files.write(path, chunks)
