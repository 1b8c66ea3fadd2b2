"""Where journals live and what their files are called.

A folder holds `{writer}.{sequence}.jsonl` files, and under `state/` the small files that
belong to each writer. A writer id is random, so processes never share a file.
"""

from __future__ import annotations

import os
import zlib
from pathlib import Path

SUFFIX = ".jsonl"


def worktree() -> Path:
    """The enclosing git worktree, else the working directory."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def user_root() -> Path:
    """The folder that holds the default journal of each of this user's worktrees."""
    import platformdirs

    return platformdirs.user_state_path("agent-otel", appauthor=False)


def default_folder() -> Path:
    tree = worktree()
    path = os.fsencode(tree)
    return user_root() / f"{tree.name[:40]}-{zlib.crc32(path):08x}{zlib.adler32(path):08x}"


def all_folders(current: Path) -> list[Path]:
    """`current`, then the journal of every other worktree, deleted worktrees included."""
    others = (path for path in sorted(user_root().glob("*")) if path.is_dir() and path != current)
    return [current, *others]


def data_file(folder: Path, writer: str, sequence: int) -> Path:
    return folder / f"{writer}.{sequence:06}{SUFFIX}"


def writer_of(file: Path) -> str:
    return file.name.partition(".")[0]


def state_file(folder: Path, writer: str, purpose: str) -> Path:
    return folder / "state" / f"{writer}.{purpose}"
