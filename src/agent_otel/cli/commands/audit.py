"""`agent-otel audit`: the facts and findings of a run."""

import gc
import os
import sys
from pathlib import Path

import click

from agent_otel.cli import files, terminal
from agent_otel.cli import sources as inputs
from agent_otel.notices import SourceError
from agent_otel.runs.audit import audit_of
from agent_otel.runs.formats import registry
from agent_otel.runs.reading import collection_paused
from agent_otel.runs.spans import Run
from agent_otel.runs.to_portable import portable_lines
from agent_otel.settings.loading import load


@click.command(epilog=f"{inputs.SOURCES_HELP} A file may be {registry.titles()}.")
@inputs.source_options
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the latest N turns.")
@click.option("--estimate-cost", is_flag=True, help="Also estimate the calls that report a cost.")
@click.option(
    "--portable",
    type=files.FILE,
    help="Also write the run in the portable trace format. With -, print only that.",
)
def command(
    sources: tuple[str, ...],
    everywhere: bool,
    as_json: bool,
    last: int | None,
    estimate_cost: bool,
    portable: Path | None,
) -> None:
    """Give the facts and findings of a run."""
    with collection_paused():
        run = inputs.load(sources, everywhere, last=last, detail=portable is not None)
        _leave_to_the_system(run)
        if portable is not None:
            _write_portable(run, portable, sources)
            if portable == files.STDOUT:
                return
        audit = audit_of(run, estimate_cost=estimate_cost)
        if as_json:
            terminal.print_json(audit.as_json())
        elif audit.totals.spans:
            from agent_otel.views import audit_text

            terminal.print_lines(audit_text.audit_lines(audit, terminal.width()))
        else:
            terminal.echo(
                "No spans found. Log events and metrics alone are for `agent-otel query`."
                if sources
                else "No runs are recorded here yet."
            )


def _leave_to_the_system(run: Run) -> None:
    """Freeing a million spans one by one, just before exit, takes a third of a second."""
    cycle: list[object] = [run]
    cycle.append(cycle)
    gc.freeze()


def _write_portable(run: Run, path: Path, sources: tuple[str, ...]) -> None:
    chunks = portable_lines(run, content=load().content)
    if path == files.STDOUT:
        try:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        except OSError as error:
            terminal.leave_if_unread(error)
    elif path.exists() and any(os.path.exists(s) and path.samefile(s) for s in sources):
        raise SourceError(f"{path}: --portable would overwrite its own source.")
    else:
        files.write(path, chunks)
