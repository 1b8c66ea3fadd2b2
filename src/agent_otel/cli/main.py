"""The `agent-otel` entry point. A command's module is imported only when it runs."""

import importlib
import os
import sys

import click

from agent_otel.notices import SourceError, printable, say
from agent_otel.version import __version__
from agent_otel.views.text import safe

COMMANDS = (
    "list",
    "show",
    "audit",
    "report",
    "query",
    "mcp",
    "check",
    "case",
    "review",
    "run",
    "ship",
    "doctor",
    "clean",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SourceError as error:
            message = safe(error)
        except MemoryError:  # What filled the memory is held until this block is left.
            message = "out of memory. Select fewer turns, with an id or --since."
        say(message)
        ctx.exit(2)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(
            f"agent_otel.cli.commands.{cmd_name}"
        ).command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="agent-otel")
def _group() -> None:
    """Read, check and deliver the traces of AI agent runs."""


def main() -> None:
    try:
        # On Windows, click would expand `*` and `~` in SQL and in the arguments of `run`.
        _group(prog_name="agent-otel", windows_expand_args=False)
    except OSError as error:  # Such as a full disk under stdout.
        say(printable(f"{error.filename}: {error.strerror}" if error.filename else str(error)))
        # Python would try to flush stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2)
