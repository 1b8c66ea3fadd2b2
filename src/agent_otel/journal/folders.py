"""What a journal's files are called.

A folder holds `{writer}.{sequence}.jsonl` files, and under `state/` the small files that
belong to each writer. A writer id is random, so processes never share a file.
"""

import contextlib
import os
import re
from pathlib import Path

from agent_otel.journal.records import FORMAT

data_name = re.compile(r"([0-9a-f]{16})\.(\d{6,})\.jsonl").fullmatch
# What a journal keeps beside its data files.
SUBFOLDERS = ("state", "cache")
CACHE_PREFIX = "agent-otel."


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def data_file(folder: Path, writer: str, sequence: int) -> Path:
    return folder / f"{writer}.{sequence:06}.jsonl"


def data_files(folder: str | Path) -> list[str]:
    """In no order. A missing folder has none."""
    return [os.path.join(folder, name) for name in names_in(folder) if data_name(name)]


def last_sequence(folder: Path, writer: str) -> int:
    """The number of a writer's latest file. Listing the folder is the last resort."""
    try:
        last = int(state_file(folder, writer, "last").read_bytes()[:12])
    except (FileNotFoundError, NotADirectoryError, ValueError):
        last = 1
        if not data_file(folder, writer, last).exists():
            named = filter(None, map(data_name, names_in(folder)))
            last = max((int(match[2]) for match in named if match[1] == writer), default=last)
    while data_file(folder, writer, last + 1).exists():
        last += 1
    return last


def holds_journal(folder: str | Path) -> bool:
    """Whether the data files in a folder that a user names are ours, and not just named alike."""
    for file in data_files(folder):
        with contextlib.suppress(FileNotFoundError), open(file, "rb") as stream:
            if (start := stream.read(128)) == b"" or FORMAT.encode() in start:
                return True
    return False


def writer_of(file: str | Path) -> str:
    return os.path.basename(file).partition(".")[0]


def state_file(folder: Path, writer: str, purpose: str) -> Path:
    return folder / "state" / f"{writer}.{purpose}"


def owed_folder(folder: Path, destination: str) -> Path:
    """Holds a `{writer}.{signal}` file for each unsent signal, so finding one reads no journal."""
    return folder / "state" / f"owed-{destination}"


def owed_file(folder: Path, writer: str, signal: str, destination: str) -> Path:
    return owed_folder(folder, destination) / f"{writer}.{signal}"


def owing(folder: Path, signal: str, destination: str) -> set[str]:
    """The writers that have yet to finish delivering a signal to a destination."""
    marks = (name.partition(".") for name in names_in(owed_folder(folder, destination)))
    return {writer for writer, _, owed in marks if owed == signal}


def shared_file(folder: Path, purpose: str) -> Path:
    """State that belongs to no writer."""
    return state_file(folder, "agent-otel", purpose)


def sidecar_file(folder: Path, signal: str) -> Path:
    """`ship --follow` touches it each time that it has delivered all of a signal."""
    return shared_file(folder, f"sidecar-{signal}")


def cache_file(folder: Path, name: str) -> Path:
    """A file or folder of derived data, which `clean` and the caps may delete at any time."""
    return folder / "cache" / (CACHE_PREFIX + name)


def make_private(folder: Path) -> None:
    """Create a folder and those above it, for this user alone."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    """Write a private file so that a reader, or a crash, sees the old content or the new."""
    draft = path.with_name(f"{path.name}.{int.from_bytes(os.urandom(6), 'big')}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
