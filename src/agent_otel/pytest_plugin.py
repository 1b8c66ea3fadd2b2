"""The pytest plugin. Every test run loads it, so the work is in modules that it imports on use."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agent_otel.pytest_capture import Captured
    from agent_otel.runs.rules.file import Case

__all__ = ["cases"]

_FOLDER = "AGENT_OTEL_DIR"


def cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a file or folder, to parametrize a test with and then give to `check`."""
    from agent_otel.runs.rules.file import load

    found = [file.case for file in load(path) if file.case]
    if not found:
        raise pytest.UsageError(f"{os.fspath(path)}: no file here has a [case].")
    return found


@pytest.fixture
def agent_otel(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Captured]:
    """The turns that this test records, in its own process and in those that it starts."""
    from agent_otel.pytest_capture import capturing

    with capturing(tmp_path_factory.mktemp("agent-otel"), request.config) as captured:
        yield captured


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Keep the tests' turns out of the user's journal, before a conftest can record any."""
    if os.environ.get(_FOLDER, "").strip():
        return
    folder = os.environ[_FOLDER] = tempfile.mkdtemp(prefix="agent-otel-pytest-")
    early_config.add_cleanup(lambda: _unset(folder))
    # Exit hooks run last to first, so this follows the recorder's, which still writes and sends.
    atexit.register(_remove, folder, os.getpid())


def _unset(folder: str) -> None:
    if os.environ.get(_FOLDER) == folder:
        del os.environ[_FOLDER]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        if runtime := sys.modules.get("agent_otel.record.runtime"):
            runtime.close_all()  # Windows deletes no file that is open.
        shutil.rmtree(folder, ignore_errors=True)
