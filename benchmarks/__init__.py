"""Where every published figure comes from. `python -m benchmarks` runs them all."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# The benchmarks share the tests' collector and their isolation from the user's settings.
sys.path.append(str(ROOT / "tests"))
