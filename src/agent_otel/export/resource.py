"""The resource that a process's records carry, as it may be stored."""

import os
from collections.abc import Collection
from typing import Any

from agent_otel.notices import printable, say_once
from agent_otel.privacy import users
from agent_otel.privacy.cleaner import Cleaner
from agent_otel.settings.options import Settings


def resource_of(settings: Settings, writer: str) -> dict[str, Any]:
    clean = Cleaner(settings.secret_patterns, settings.scrub)
    resource = {"service.instance.id": writer, "process.pid": os.getpid()}
    if settings.detectors:
        from agent_otel.privacy.classify import Classifier

        # A detector also gives the command line, which may hold a prompt.
        resource |= Classifier(settings.content, clean).split(_detected(settings.detectors))[0]
    stated = users.hashed(settings.resource, clean) if settings.hash_user_ids else settings.resource
    return resource | {clean.name(k): clean.attribute(value, k) for k, value in stated.items()}


def _detected(wanted: Collection[str]) -> dict[str, Any]:
    from importlib.metadata import entry_points

    known = {entry.name: entry for entry in entry_points(group="opentelemetry_resource_detector")}
    found: dict[str, Any] = {}
    for name in sorted(known) if "*" in wanted else wanted:
        try:
            found.update(known[name].load()().detect().attributes)
        except Exception:
            say_once(f"the resource detector {printable(name)} is not installed, or it failed.")
    return found
