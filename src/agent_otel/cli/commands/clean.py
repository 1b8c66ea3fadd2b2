"""`agent-otel clean`: delete the journal."""

import click

from agent_otel.export.housekeeping import has_unsent
from agent_otel.journal import inventory
from agent_otel.notices import counted, printable
from agent_otel.settings import paths
from agent_otel.settings.loading import load


@click.command()
@click.option(
    "--all", "everywhere", is_flag=True, help="Every worktree's data, not only this one's."
)
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
def command(everywhere: bool, dry_run: bool) -> None:
    """Delete this worktree's recorded data, sent or not.

    The files of a process that is still running stay, and so does any file that is not ours.
    """
    here = load().folder
    runs = size = unsent = running = 0
    for folder in paths.all_folders(here) if everywhere else [here]:
        items, state = inventory.cached(folder), []
        for writer in inventory.writers(folder):
            if writer.is_alive():
                running += 1
                continue
            runs += bool(writer.data)
            unsent += has_unsent(writer)
            items += writer.data
            state += writer.state
        size += sum(item.size for item in items)
        if not dry_run:
            for path in [*(item.path for item in items), *state]:
                inventory.remove(path)
            inventory.remove_remains(folder)
    place = "every worktree's journal" if everywhere else printable(str(here))
    verb = "Would delete" if dry_run else "Deleted"
    click.echo(f"{verb} {counted(runs, 'run')} ({size / 2**20:,.1f} MiB) from {place}.")
    if unsent:
        click.echo(f"Of those, {unsent:,} had not been sent in full.")
    if running:
        click.echo(f"Left {counted(running, 'run')} that a process is still recording.")
