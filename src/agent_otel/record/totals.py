"""The running totals of an interaction or a subagent, for the work done in this process."""

from __future__ import annotations

import threading
from collections.abc import Mapping

import msgspec

from agent_otel import conventions as names

_INT64 = 2**63
_lock = threading.RLock()


class Totals(msgspec.Struct, gc=False):
    outer: Totals | None
    sums: dict[str, float] = {}

    def add(self, amounts: Mapping[str, float]) -> None:
        """Add to these totals and to those of every agent around this one."""
        totals: Totals | None = self
        with _lock:
            while totals is not None:
                sums = totals.sums
                for field, amount in amounts.items():
                    sums[field] = sums.get(field, 0) + amount
                totals = totals.outer

    def attributes(self) -> dict[str, float]:
        with _lock:
            return {names.TOTALS[field]: n for field, n in self.sums.items() if n < _INT64}


def after_fork() -> None:
    """The thread that held the lock may not exist in the child."""
    global _lock
    _lock = threading.RLock()
