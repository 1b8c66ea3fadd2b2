"""Every benchmark, one after the other: `python -m benchmarks [--quick] [NAME...]`. Linux only."""

import argparse
import os
import platform
import subprocess
import sys

from benchmarks import ROOT
from support.isolation import inherited_names

NAMES = (
    "side_by_side",
    "sdk_calls",
    "features",
    "streams",
    "limits",
    "soak",
    "commands",
    "reading",
    "querying",
    "indexing",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
parser.add_argument("--quick", action="store_true", help="fewer peers, rounds and spans")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

for name in inherited_names():
    del os.environ[name]
# An installed package has its bytecode, so an editable one is not timed without.
subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "src"], check=True)
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
for name in arguments.names or NAMES:
    print(f"## {name}\n", flush=True)
    # Each in its own process, so that none inherits another's memory or settings.
    code = f"from benchmarks.{name} import main; main({arguments.quick})"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
    print(flush=True)
