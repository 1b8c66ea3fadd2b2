"""Virtual environments under `.venvs`, each with packages that would not fit beside the others."""

import functools
import os
import subprocess
import sys
import venv

from support.processes import ROOT


@functools.cache
def python_with(name, *requirements):
    """The environment's interpreter. This project is installed anew in each run."""
    folder = ROOT / ".venvs" / name
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    receipt, wanted = folder / "installed.txt", "\n".join(requirements)
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {name}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        _install(python, *requirements)
        receipt.write_text(wanted)
    elif str(ROOT) in requirements:
        _install(python, "--force-reinstall", "--no-deps", ROOT)
    return python


def _install(python, *arguments):
    subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
