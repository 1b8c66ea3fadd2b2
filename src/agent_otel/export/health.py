"""What has become of this process's spans."""

from __future__ import annotations

from typing import Literal

import msgspec


class Health(msgspec.Struct, frozen=True, kw_only=True):
    """Counts of this process's ended spans: `recorded` is the sum of the five that follow it."""

    recorded: int = 0
    # The collector accepted them.
    sent: int = 0
    # Still owed to the collector.
    waiting: int = 0
    # The collector will never take them.
    rejected: int = 0
    # Lost before they could be sent, to the journal's limits or to damage.
    dropped: int = 0
    # Not ours to send: no endpoint, unsampled, thinned by retention, or the host's to export.
    withheld: int = 0
    # The latest failure of any signal, with its cure. It stays after the pipe has recovered.
    last_error: str | None = None
    journal: Literal["disk", "memory"] = "disk"
    # Why the journal is in memory.
    journal_reason: str | None = None
