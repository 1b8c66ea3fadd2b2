"""Takes one measurement of one contender: `python measure.py MODULE MEASURE`.

Each `with_*.py` beside this file sets a library up and makes the same 16-span turn with it. This
file imports nothing before the clock starts, so that each library pays for all that it loads.
"""

import os
import sys
import time

SPANS_PER_TURN = 16
WARM_UP_TURNS = 16
GROUPS, TURNS_PER_GROUP = 32, 16


def startup(name):
    began = time.perf_counter()
    __import__(name).first_span()
    yield "startup_ms", (time.perf_counter() - began) * 1e3
    sys.stdout.flush()
    os._exit(0)


def process(name):
    """One turn and a plain exit, timed from outside."""
    __import__(name).turn("p")
    yield "last_statement", time.time()


def memory(name):
    library = __import__(name)
    library.turn("p")
    library.flush()
    # Not `ru_maxrss`, which starts at the size of the process that forked this one.
    with open("/proc/self/status") as status:
        peak = next(line for line in status if line.startswith("VmHWM"))
    yield "peak_mib", int(peak.split()[1]) / 1024


def cpu(name):
    library = __import__(name)
    for number in range(WARM_UP_TURNS):
        library.turn(f"warm-up-{number}")
    library.flush()
    caller, whole = 0.0, time.process_time()
    for group in range(GROUPS):
        began = time.thread_time()
        for number in range(TURNS_PER_GROUP):
            library.turn(f"prompt-{group}-{number}")
        caller += time.thread_time() - began
        time.sleep(0.02)
    spans = GROUPS * TURNS_PER_GROUP * SPANS_PER_TURN
    yield "caller_us", caller / spans * 1e6
    library.flush()
    yield "total_us", (time.process_time() - whole) / spans * 1e6


def idle(name):
    library = __import__(name)
    library.turn("p")
    library.flush()
    time.sleep(2)
    before = time.process_time()
    time.sleep(6)
    yield "idle_ms", (time.process_time() - before) * 1e3


def burst(name):
    library = __import__(name)
    for number in range(100_000 // SPANS_PER_TURN):
        library.turn(f"prompt-{number}")
    library.flush()
    yield "done", 1


if __name__ == "__main__":
    for key, value in globals()[sys.argv[2]](sys.argv[1]):
        print("\nmeasured", key, value)
