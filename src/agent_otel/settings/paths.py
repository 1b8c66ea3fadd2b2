"""Where a worktree's journal is kept when `AGENT_OTEL_DIR` names no folder."""

import os
import sys
import zlib
from pathlib import Path

_USUAL_STATE = {"darwin": "~/Library/Application Support", "win32": "~/AppData/Local"}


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
