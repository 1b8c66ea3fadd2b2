"""`agent-otel audit`: the facts and findings of a run."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path

import click

from agent_otel.cli import files, terminal
from agent_otel.cli import sources as inputs
from agent_otel.runs.audit import audit_of
from agent_otel.runs.reading import collection_paused
from agent_otel.runs.spans import Run
from agent_otel.runs.to_portable import portable_lines


@click.command(epilog=inputs.SOURCES_HELP)
@inputs.source_options
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the latest N turns.")
@click.option("--estimate-cost", is_flag=True, help="Also price the tokens at list prices.")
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
    """Give the facts and findings of a run.

    Reads our journal, Codex's and Claude Code's streams, OTLP/JSON and the portable format.
    """
    with collection_paused(), inputs.input_errors():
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
            from agent_otel.views import audit_text, lines

            lines.print_lines(audit_text.audit_lines(audit, lines.terminal_width()))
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
    chunks = portable_lines(run, content=inputs.content_allowed())
    if path == files.STDOUT:
        try:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            terminal.leave_quietly()
    elif path.exists() and any(os.path.exists(s) and path.samefile(s) for s in sources):
        raise inputs.InputError(f"{path}: --portable would overwrite its own source.")
    else:
        files.write(path, chunks)
