"""The recording state of this process, made on first use and made again after a fork."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from agent_otel.conventions import ENV_BAGGAGE
from agent_otel.export.pipeline import Health, Pipeline
from agent_otel.journal.records import Record
from agent_otel.privacy.cleaner import Cleaner
from agent_otel.process import forks
from agent_otel.record import context, guard, sampling
from agent_otel.record.otel import host
from agent_otel.record.usage import counting
from agent_otel.semantics.calls import Latest
from agent_otel.settings.loading import load
from agent_otel.settings.options import Settings

if TYPE_CHECKING:
    from agent_otel.privacy.classify import Classifier
    from agent_otel.record.scope import Scope

_HOST_FLUSH_SECONDS = 2.0


class Sink(Protocol):
    """Where records go: the export pipeline, or a test's memory."""

    @property
    def write(self) -> Callable[[Record], None]: ...
    def child_variables(self) -> dict[str, str]: ...
    def turn_ended(self) -> None: ...
    def keep(self, key: str, data: bytes) -> None: ...
    def take(self, key: str) -> bytes | None: ...
    def flush(self, timeout: float) -> bool: ...
    def health(self) -> Health: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...


class Recorder:
    """One set of settings, and the spans that are open under it. With no sink it is disabled."""

    def __init__(self, settings: Settings, sink: Sink | None = None) -> None:
        self.settings = settings
        self.enabled = not settings.disabled
        self.clean = Cleaner(
            settings.secret_patterns, settings.scrub, settings.attribute_value_length_limit
        )
        self.captures_all = settings.content.may_keep()
        self.open: dict[str, Scope | weakref.ref[Scope]] = {}
        self.latest_calls = Latest()
        self._span_ids: list[str] = []
        self.inherited_baggage = ENV_BAGGAGE in os.environ
        self.retired = False
        # It belongs to the process that forked this one.
        self.inherited = False
        if self.enabled:
            self.sample = sampling.sampler(settings.sampler, settings.sampler_arg)
            self.sink: Sink = sink or Pipeline(settings, self._before_exit)

    @functools.cached_property
    def classifier(self) -> Classifier:
        """For what other libraries write. A harness that has none never loads it."""
        from agent_otel.privacy.classify import Classifier

        return Classifier(self.settings.content, self.clean)

    def _before_exit(self) -> None:
        self.close_open_spans()
        # SIGTERM and a forked worker's end skip the exit hook of a host's own provider.
        self.flush_host(min(self.settings.exit_timeout, _HOST_FLUSH_SECONDS))

    def flush_host(self, timeout: float) -> bool:
        return confine is not None or host.flush(timeout)

    def new_span_id(self) -> str:
        """From the system, as a host may seed `random`, and many at a time, as asking is slow."""
        while True:
            try:
                return self._span_ids.pop()
            except IndexError:
                self._span_ids = os.urandom(8 * 128).hex(" ", 8).split()

    def open_scopes(self) -> list[Scope]:
        return [scope for span_id in list(self.open) if (scope := self.open_scope(span_id))]

    def open_scope(self, span_id: str) -> Scope | None:
        held = self.open.get(span_id)
        return held() if isinstance(held, weakref.ref) else held

    def close_open_spans(self) -> None:
        for scope in reversed(self.open_scopes()):
            scope._abandon()

    def retire(self) -> None:
        """Close the sink once the spans that started in it have ended in it."""
        self.retired = True
        if self.enabled and not self.open:
            self.sink.close()


active: Recorder | None = None
# Every recorder that may still hold files, which a forked child has to let go of.
_recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()
_settings_before_fork: Settings | None = None
# What a `multiprocessing` worker is told with its task, as other children are by their environment.
inherited_variables: dict[str, str] = {}
# The options last given to `configure()`.
options: Mapping[str, Any] = {}
# Set by the pytest fixture: keeps a test's spans in its own folder, whatever the host configures.
confine: Callable[[Settings], Settings] | None = None
_lock = threading.RLock()


def recorder() -> Recorder:
    if active is not None:
        return active
    with _lock:
        if active is None:
            activate(Recorder(_settings_before_fork or load({**os.environ, **inherited_variables})))
        assert active is not None
        return active


def activate(new: Recorder | None) -> Recorder | None:
    """Record with `new` from now on, and return the recorder that it replaces."""
    global active
    with _lock:
        previous, active = active, new
        guard.strict = new is not None and new.settings.strict
        if new is not None and new.enabled:
            _recorders.add(new)
            forks.watch(_before_fork, _after_fork)
    return previous


def close_all() -> None:
    for each in list(_recorders):
        each.sink.close()


def propagating() -> bool:
    settings = active.settings if active else _settings_before_fork
    return settings is not None and settings.propagate and not settings.disabled


def _before_fork() -> None:
    if scope := context.current_scope():
        scope._share()
    if active is not None and active.enabled:
        active.sink.child_variables()


def _after_fork() -> None:
    global active, _lock, _settings_before_fork
    _lock = threading.RLock()
    counting.after_fork()
    if active is not None:
        _settings_before_fork, active = active.settings, None
    for parents in list(_recorders):
        for scope in parents.open_scopes():
            scope._disown()
        parents.open.clear()
        parents.inherited = True
        parents.sink.abandon()
    _recorders.clear()
