"""Where journals live and what their files are called.

A folder holds `{writer}.{sequence}.jsonl` files, and under `state/` the small files that
belong to each writer. A writer id is random, so processes never share a file.
"""

from __future__ import annotations

import os
import sys
import zlib
from pathlib import Path

import msgspec

SUFFIX = ".jsonl"
CACHE_PREFIX = "agent-otel."

_USUAL_STATE = {"darwin": "~/Library/Application Support", "win32": "~/AppData/Local"}


class Caps(msgspec.Struct, frozen=True):
    """How much a journal may hold, in bytes, and for how long, in seconds."""

    size: int = 2 << 30
    age: float = 30 * 86400.0
    content_age: float = 86400.0


def worktree() -> Path:
    """The enclosing git worktree, else the working directory."""
    try:
        here = Path.cwd()
    except FileNotFoundError:  # It has been deleted.
        return Path(os.environ.get("PWD", os.sep))
    return next(
        (folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here
    )


def user_root() -> Path:
    """The folder that holds the default journal of each of this user's worktrees.

    The `platformdirs` package names the same place, but importing it costs a tenth of start-up.
    """
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser(_USUAL_STATE.get(sys.platform, "~/.local/state"))
        state = os.environ.get("LOCALAPPDATA", state) if sys.platform == "win32" else state
    return Path(state, "agent-otel").absolute()


def default_folder() -> Path:
    tree = worktree()
    path = os.fsencode(tree)
    return user_root() / f"{tree.name[:40]}-{zlib.crc32(path):08x}{zlib.adler32(path):08x}"


def all_folders(current: Path) -> list[Path]:
    """`current`, then the journal of every other worktree, deleted worktrees included."""
    others = (path for path in sorted(user_root().glob("*")) if path.is_dir() and path != current)
    return [current, *others]


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def data_file(folder: Path, writer: str, sequence: int) -> Path:
    return folder / f"{writer}.{sequence:06}{SUFFIX}"


def writer_of(file: Path) -> str:
    return file.name.partition(".")[0]


def state_file(folder: Path, writer: str, purpose: str) -> Path:
    return folder / "state" / f"{writer}.{purpose}"


def owed_folder(folder: Path, destination: str) -> Path:
    """Holds a `{writer}.{signal}` file for each unsent signal, so finding one reads no journal."""
    return folder / "state" / f"owed-{destination}"


def owed_file(folder: Path, writer: str, signal: str, destination: str) -> Path:
    return owed_folder(folder, destination) / f"{writer}.{signal}"


def costs_file(folder: Path) -> Path:
    return state_file(folder, "agent-otel", "costs")


def tidied_file(folder: Path) -> Path:
    return state_file(folder, "agent-otel", "tidied")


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
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
