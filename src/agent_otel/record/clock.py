"""Times that keep their distance when the wall clock is set.

A turn reads the wall clock once. Its other times are that moment plus what a steady clock has
counted since, so each new turn follows a correction and no duration does.
"""

import functools
import sys
import time
from collections.abc import Callable

# Less than this is no step, but the time between reading one clock and the other.
_STEP = 250_000_000

# Python's own monotonic clock stops while a laptop sleeps, which a wait for permission does not.
steady: Callable[[], int]
if sys.platform == "win32":
    steady = time.perf_counter_ns
else:
    steady = functools.partial(
        time.clock_gettime_ns, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    )

_latest = 0


def offset() -> int:
    """What turns the steady clock into the wall clock, as that is now."""
    global _latest
    before, wall, after = steady(), time.time_ns(), steady()
    # It changes only if it has to, so that the noise of measuring cannot reorder two turns.
    if not wall - after <= _latest <= wall - before:
        _latest = wall - (before + after) // 2
    return _latest


def now() -> int:
    """On the clock of the latest turn, for an adapter that has no span at hand."""
    return steady() + (_latest or offset())


def skew(since: int) -> int:
    """What to add to a time that was read from the wall clock just now, to put it on `since`."""
    step = since - (time.time_ns() - steady())
    return step if abs(step) > _STEP else 0
