"""What one statement may use, and what it is told when it wants more."""

from typing import Final

SECONDS: Final = 30.0
ROWS: Final = 10_000
MEMORY_BYTES: Final = 1 << 30
DISK_BYTES: Final = 2 << 30
RESULT_BYTES: Final = 128 << 20
STATEMENT_LENGTH: Final = 100_000

# The worker's exit status when it has outgrown its memory.
EXIT_MEMORY: Final = 70

TOO_MUCH_MEMORY: Final = (
    f"the query needs more than {MEMORY_BYTES >> 30} GiB of memory and {DISK_BYTES >> 30} GiB of"
    " temporary disk. Filter or aggregate earlier."
)
# The error of a column that has not been worked out, as the statement did not seem to read it.
ABSENT: Final = "agent-otel: this column is absent"
TOO_LARGE: Final = f"the result is over {RESULT_BYTES >> 20} MiB. Select fewer rows or columns."
