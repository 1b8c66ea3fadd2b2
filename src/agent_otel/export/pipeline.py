"""The one object that recording talks to: it takes records and sees them delivered."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from time import time_ns
from typing import TYPE_CHECKING, Literal

import msgspec

from agent_otel import conventions
from agent_otel.export.resource import resource_of
from agent_otel.export.tidy_schedule import TidySchedule
from agent_otel.journal import folders, locks
from agent_otel.journal.records import FORMAT, VERSION, Header, Record
from agent_otel.journal.writer import DELETED, FILE_BYTES, SWITCHED_OFF, Writer
from agent_otel.notices import say_once
from agent_otel.process import exits
from agent_otel.settings import endpoints, paths
from agent_otel.settings.options import Settings

if TYPE_CHECKING:
    from agent_otel.export.delivery import Delivery

CLOSING_SECONDS = 3.0
_MOST_KEPT = 10_000
# In a forked child: the writer that ships for the process that it was forked from.
_forked_from: str | None = None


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


def new_header(settings: Settings) -> Header:
    writer = os.urandom(8).hex()
    return Header(
        FORMAT,
        VERSION,
        writer,
        time_ns(),
        resource_of(settings, writer),
        destinations=dict(settings.destinations),
        content=settings.content.mode,
        worktree=str(paths.worktree()).encode(errors="replace").decode(),
        parent=_forked_from or settings.parent,
        retain=settings.retain,
        credentials=dict(settings.credentials),
        switched_off=list(settings.switched_off),
        caps=settings.caps,
    )


class Pipeline:
    """`before_exit` runs as the process ends, ahead of the last drain, to close open spans."""

    def __init__(self, settings: Settings, before_exit: Callable[[], None]) -> None:
        self.settings = settings
        self._before_exit = before_exit
        self._exiting, self._may_be_late = False, exits.under_way()
        self._finished_at, self._hurried_at = -1, 1
        self._closed = False
        self._kept: dict[str, bytes] = {}
        self._tidying = TidySchedule(settings, self._accepts)
        self._delivery: Delivery | None = None
        self._writer = Writer(
            settings.folder,
            new_header(settings),
            on_disk=settings.journal,
            file_bytes=min(FILE_BYTES, settings.max_size // 16),
            on_upkeep=self._on_upkeep,
        )
        self.write: Callable[[Record], None] = self._writer.write
        self._variables = {conventions.ENV_DIR: str(settings.folder)}
        self._shipping_writer = self._writer.header.parent
        if settings.destinations:
            from agent_otel.export.delivery import Delivery

            self._delivery = Delivery(settings, self._writer)
            if self._delivery.workers:
                self._shipping_writer = self._writer.header.writer
            self._variables[conventions.ENV_DESTINATION] = endpoints.for_children(
                settings.destinations, settings.credentials, self._shipping_writer
            )
        exits.register(self._finish)
        self._report_trouble()
        if not (exits.is_worker() and self._parent_ships()):
            self._catch_stops()

    def child_variables(self) -> dict[str, str]:
        """What a child needs to write where this process will find and ship it."""
        self._writer.look_alive()
        if self._delivery:
            self._delivery.expect_children()
        return dict(self._variables)

    def turn_ended(self) -> None:
        """Called after the outermost span of a turn has been written."""
        if self._delivery and self.settings.export == "sync" and not self._exiting:
            self._delivery.send_now(0 if exits.in_finaliser() else self.settings.exit_timeout)
        elif self._may_be_late and not self._exiting and exits.under_way():
            # The host's own exit hook ran this turn, and ours will not run after it.
            self._leave(self.settings.exit_timeout)

    def keep(self, key: str, data: bytes) -> None:
        """Hold `data` until some process of this journal takes it, or the caps remove it."""
        if not self._writer.trouble:
            with contextlib.suppress(OSError):
                folders.make_private(self._kept_file(key).parent)
                return folders.replace_file(self._kept_file(key), data)
        self._kept[key] = data
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]

    def take(self, key: str) -> bytes | None:
        data = self._kept.pop(key, None)
        if data is None and self.settings.journal:
            with contextlib.suppress(OSError):
                data = self._kept_file(key).read_bytes()
                self._kept_file(key).unlink()
        return data

    def _kept_file(self, key: str) -> Path:
        return folders.cache_file(self.settings.folder, f"paused-{key}")

    def flush(self, timeout: float) -> bool:
        """Whether the collector accepted all that was recorded since the previous flush."""
        self._writer.secure()
        return self._delivery is None or self._delivery.flush(timeout)

    def health(self) -> Health:
        writer = self._writer
        delivery = self._delivery.counts() if self._delivery else {}
        recorded = writer.spans
        return Health(
            recorded=recorded,
            withheld=max(0, recorded - sum(delivery.values())),
            last_error=self._delivery.last_error if self._delivery else None,
            journal="memory" if writer.trouble else "disk",
            journal_reason=writer.trouble,
            **delivery,
        )

    def close(self) -> None:
        if self._closed or exits.in_finaliser():  # Then the exit closes it.
            return
        self._closed = True
        exits.unregister(self._finish)
        self._leave(min(self.settings.exit_timeout, CLOSING_SECONDS))
        if self._delivery:
            self._delivery.stop()
        self._writer.close()

    def abandon(self) -> None:
        """In a forked child: let go of the parent's files and threads, and send nothing."""
        global _forked_from
        if not self._closed:
            _forked_from = self._shipping_writer
        self._closed = True
        if self._delivery:
            self._delivery.abandon()
        self._delivery = None
        self._writer.abandon()
        locks.release_inherited()

    def _finish(self) -> None:
        self._exiting = self._may_be_late = True
        with contextlib.suppress(Exception):  # Spans that stay open are recovered as after a crash.
            self._before_exit()
        # A pool tells its workers to leave and terminates them at once. One that was killed
        # between sending and saving the answer would have its spans sent twice.
        if (exits.abrupt or exits.is_worker(of_pool=True)) and self._parent_ships():
            self._writer.secure()
        elif self._writer.bytes_written != self._finished_at:
            self._leave(self.settings.exit_timeout)
        self._exiting = False

    def _parent_ships(self) -> bool:
        """Whether a live ancestor will find what this process wrote, and send all of it."""
        header = self._writer.header
        if header.parent is None or self._writer.trouble:
            return False
        from agent_otel.journal.reader import JournalError
        from agent_otel.journal.series import Series

        parent = Series(self.settings.folder, header.parent)
        with contextlib.suppress(JournalError, OSError):
            keys = parent.header.credentials
            return (
                parent.is_alive()
                and parent.header.destinations == header.destinations
                and all(
                    to.has_credentials(keys.get(to.signal)) for to in self.settings.targets.values()
                )
            )
        return False

    def _catch_stops(self) -> None:
        if self._delivery and self._delivery.workers and not self._closed:
            exits.catch_stops()

    def _accepts(self, signal: str, destination: str) -> bool | None:
        return self._delivery.accepts(signal, destination) if self._delivery else None

    def _leave(self, timeout: float) -> None:
        written = self._writer.bytes_written
        self._tidying.stop()
        self._writer.secure()
        wait = self._delivery.begin_exit(timeout) if self._delivery else None
        if self._writer.has_files:
            self._tidying.at_exit(written)
        if self._delivery and wait:
            self._delivery.finish_exit(wait)
        # Only now, so that a SIGTERM during the wait waits too.
        self._finished_at = written

    def _on_upkeep(self) -> None:
        self._report_trouble()
        if self._writer.trouble and self._delivery and self._writer.sequence > self._hurried_at:
            self._hurried_at = self._writer.sequence  # Memory holds too little to wait.
            for worker in self._delivery.workers:
                worker.hurry()
        if self._writer.has_files:
            self._tidying.tick(self._writer.bytes_written)

    def _report_trouble(self) -> None:
        if self._writer.trouble:  # Nobody else can send what is in memory.
            self._catch_stops()
        if self._writer.trouble not in (None, SWITCHED_OFF, DELETED):
            say_once(
                f"{self._writer.trouble}. Records are kept in memory, where a crash loses them. "
                "Free some space, or set AGENT_OTEL_DIR to a folder that can be written.",
                "journal",
            )
