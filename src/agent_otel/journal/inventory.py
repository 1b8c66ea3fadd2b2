"""Lists the files in a journal folder that are ours, and deletes them.

`AGENT_OTEL_DIR` may name a folder that holds other things too, so a file is ours only by its name.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

import msgspec

from agent_otel.journal import folders, locks
from agent_otel.settings import paths
from agent_otel.settings.endpoints import SIGNALS

_STATE = re.compile(r"([0-9a-f]{16})\.(alive|last|content|traces|logs|metrics)(\.\d+\.new)?")
_OWED = re.compile(r"owed-(\w+)")


class Item(msgspec.Struct):
    path: str
    size: int
    modified: float
    sequence: int = 0


class WriterFiles(msgspec.Struct):
    """The files of one writer."""

    folder: Path
    writer: str
    # In the order written.
    data: list[Item] = []
    state: list[str] = []
    # Signal to destination, for what it has not finished delivering.
    owed: dict[str, str] = {}

    def is_alive(self) -> bool:
        return locks.is_alive(self.folder, self.writer)


def writers(folder: Path) -> list[WriterFiles]:
    found: dict[str, WriterFiles] = {}

    def of(writer: str) -> WriterFiles:
        return found.get(writer) or found.setdefault(writer, WriterFiles(folder, writer))

    for name in folders.names_in(folder):
        if (match := folders.data_name(name)) and (item := _item(os.path.join(folder, name))):
            item.sequence = int(match[2])
            of(match[1]).data.append(item)
    state = folder / "state"
    for name in folders.names_in(state):
        if match := _STATE.fullmatch(name):
            of(match[1]).state.append(os.path.join(state, name))
        elif owed := _OWED.fullmatch(name):
            for match in filter(None, map(_STATE.fullmatch, folders.names_in(state / name))):
                of(match[1]).state.append(os.path.join(state, name, match[0]))
                of(match[1]).owed[match[2]] = owed[1]
    for files in found.values():
        files.data.sort(key=lambda item: item.sequence)
    return list(found.values())


def cached(folder: Path) -> list[Item]:
    cache = folders.cache_file(folder, "").parent
    names = (name for name in folders.names_in(cache) if name.startswith(folders.CACHE_PREFIX))
    items = [item for name in names if (item := _item(os.path.join(cache, name)))]
    for item in items:
        if not os.path.islink(item.path):
            inside = (os.path.join(top, name) for top, _, all in os.walk(item.path) for name in all)
            item.size += sum(part.size for part in map(_item, inside) if part)
    return items


def _item(path: str) -> Item | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    return Item(path, status.st_size, status.st_mtime)


def remove(path: str | Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def remove_remains(folder: Path) -> None:
    """Remove what belongs to no writer, and our folders if that leaves them empty."""
    remove(folders.shared_file(folder, "costs"))
    remove(folders.shared_file(folder, "tidied"))
    for signal in SIGNALS:
        remove(folders.sidecar_file(folder, signal))
    state = folder / "state"
    empty = [state / name for name in folders.names_in(state) if _OWED.fullmatch(name)]
    empty += [state, folders.cache_file(folder, "").parent]
    if folder.parent == paths.user_root():
        empty.append(folder)
    for path in empty:
        with contextlib.suppress(OSError):
            path.rmdir()
