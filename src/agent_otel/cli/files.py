"""Writes the file that an option such as `--html` names."""

from collections.abc import Iterable
from pathlib import Path

import click

from agent_otel.cli import terminal
from agent_otel.notices import SourceError

STDOUT = Path("-")
FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)

# Enough to tell each of our documents from a client's stream, OTLP and a rule file.
_OPENING = 9


def write(
    path: Path, chunks: Iterable[bytes], endings: tuple[str, ...] = (), *, parents: bool = False
) -> None:
    """Replace only a file whose name has one of `endings`, or that opens as the new one does.

    `show --html run.jsonl` is an easy slip for `show run.jsonl --html run.html`.
    """
    rest = iter(chunks)
    first = next(rest, b"")
    try:
        if path.is_file() and path.suffix.lower() not in endings:
            with path.open("rb") as old:
                if not first.startswith(old.read(_OPENING)):
                    raise SourceError(f"{path}: this file holds something else. Name another.")
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(first)
            file.writelines(rest)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}.") from None


def write_page(path: Path, page: str) -> None:
    if path == STDOUT:
        terminal.echo(page.encode("ascii", "xmlcharrefreplace").decode())
        return
    write(path, [page.encode()], (".html", ".htm"))
    terminal.notice(f"wrote {path}")
