"""Kills harnesses at random moments against a collector that fails at random.

Each harness notes a span's id in a file of its own once the span has ended, so what must arrive
is known without reading the journal. `python -m benchmarks.soak` exits with 1 if anything is lost.
"""

import os
import random
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.tables import print_table
from support.collector import Collector, Reply
from support.delivery import harness, orphans, unfinished
from support.isolation import inherited_names
from support.processes import cli

SEED = 1
FAILURE_RATE = 0.3
FAULTS = (
    Reply(503),
    Reply(500),
    Reply(429, retry_after=0),
    Reply(hang_up=True),
    Reply(delay=0.1),
)
HARNESS = """
    import random
    chance = random.Random(sys.argv[1])
    ended = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def work(depth):
        opener = chance.choice([agent_trace.tool, agent_trace.model, agent_trace.subagent])
        with (opener("work") if depth else agent_trace.interaction()) as span:
            time.sleep(chance.random() * 0.002)
            for _ in range(chance.randrange(4) if depth < 4 else 0):
                work(depth + 1)
            if len(sys.argv) == 3 and chance.random() < 0.01:
                subprocess.run([sys.executable, *sys.argv, "child"], env={})
        os.write(ended, f"{span.span_id}\\n".encode())

    work(0)
    print("recording", flush=True)
    while len(sys.argv) == 3:
        work(0)
    """


def soak(folder, runs, seed=SEED):
    """The counts of one soak. It expects an environment that names no collector."""
    chance, faults = random.Random(seed), random.Random(seed)
    command = harness(folder, HARNESS)
    deaths = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)
    plans = [(run, chance.random() * 0.6, chance.choice(deaths)) for run in range(runs)]

    def respond(request):
        return faults.choice(FAULTS) if faults.random() < FAILURE_RATE else None

    with Collector() as collector:
        collector.respond = respond
        env = {**collector.env(), "AGENT_OTEL_DIR": str(folder / "journal")}

        def run_and_kill(plan):
            run, seconds, death = plan
            with subprocess.Popen(
                [*command, f"{seed}-{run}", folder / f"ended-{run}"],
                env={**os.environ, **env, "OTEL_BSP_SCHEDULE_DELAY": "20"},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            ) as process:
                process.stdout.readline()
                time.sleep(seconds)
                os.killpg(process.pid, death)
                process.stdout.read()  # Until its children have gone too.
            assert process.returncode == -death

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run_and_kill, plans))
        cli("ship", env=env)

    spans = collector.spans
    arrived = {span["span_id"] for span in spans}
    whole = {span["span_id"] for span in spans if not unfinished([span])}
    ended = {span_id for file in folder.glob("ended-*") for span_id in file.read_text().split()}
    return {
        "runs": runs,
        "failed requests": sum(not request.accepted for request in collector.requests),
        "ended": len(ended),
        "lost": len(ended - whole),
        "orphans": len(orphans(spans)),
        "unfinished": len(arrived - whole),
        "repeats": len(spans) - len(arrived),
    }


def main(quick=False):
    for name in inherited_names():
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        counts = soak(Path(folder), 20 if quick else 200)
    print_table([name.capitalize() for name in counts], [counts.values()])
    if counts["lost"] or counts["orphans"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
