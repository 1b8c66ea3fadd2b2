"""`configure()`: settings given in code, which win over the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal, TypedDict

from agent_otel.conventions import Outcome
from agent_otel.record import runtime
from agent_otel.record.otel import provider
from agent_otel.settings.options import load

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    service_name: str
    resource: Mapping[str, str | bool | int | float]
    endpoint: str
    protocol: Literal["http/protobuf", "http/json", "grpc"]
    headers: Mapping[str, str]
    export: Literal["background", "sidecar", "sync"]
    exit_timeout: float
    retain: float
    folder: str | os.PathLike[str]
    journal: bool
    content: Literal["off", "local", "export"]
    hash_user_ids: bool
    secret_patterns: Iterable[str | re.Pattern[str]]
    scrub: Callable[[str], str]
    expected: Iterable[type[BaseException]] | Mapping[type[BaseException], Outcome]
    propagate: bool
    strict: bool
    disabled: bool


def configure(**options: Unpack[Options]) -> None:
    """Set options in code. This is optional, and a wrong option raises.

    Each call starts again from the environment. It also takes OpenTelemetry's global provider
    slot if that is free, so that other libraries' spans land in the same journal and trace.
    """
    settings = load({**os.environ, **runtime.inherited_variables}, **options)
    if runtime.confine is not None:
        settings = runtime.confine(settings)
    runtime.options = dict(options)
    previous = runtime.activate(runtime.Recorder(settings))
    if previous is not None:
        previous.retire()
    if not settings.disabled:
        provider.take_global_slot()
