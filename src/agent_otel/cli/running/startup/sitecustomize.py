"""Python imports this as it starts under `agent-otel run`, which puts its folder on PYTHONPATH.

It may be any Python, with or without this package, so it uses nothing that an old one lacks.
"""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        # The program's own, which this one has hidden. It may be what finds the package.
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        _instrument()


def _instrument():  # type: () -> None
    try:
        from agent_otel import instrument

        instrument()
    except Exception:  # It is not installed, or not for this Python.
        return


_start()
