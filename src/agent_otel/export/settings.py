"""The effective settings of one process, from `configure()` and the environment."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from agent_otel import conventions
from agent_otel.journal import folders

log = logging.getLogger("agent_otel")

ContentMode = Literal["off", "local", "export"]


class Limits(msgspec.Struct, frozen=True):
    attributes: int = 128
    events: int = 128
    links: int = 128
    value_length: int | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    folder: Path
    disabled: bool = False
    strict: bool = False
    propagate: bool = True
    content: ContentMode = "off"
    # Only prompts are captured, as `OTEL_LOG_USER_PROMPTS=1` asks.
    prompts_only: bool = False
    hash_user_ids: bool = False
    # Audit events are wanted, by this process's collector or by its parent's.
    audit_events: bool = False
    # The share of unremarkable turns that is exported in full. None turns retention off.
    retain: float | None = None
    sampler: str = "parentbased_always_on"
    sampler_argument: str | None = None
    limits: Limits = Limits()
    # Exception types that are control flow, each with the outcome that it stands for.
    expected: Mapping[type[BaseException], str] = {}
    secret_patterns: tuple[re.Pattern[str], ...] = ()
    scrub: Callable[[str], str] | None = None


def load(environ: Mapping[str, str] = os.environ) -> Settings:
    folder = environ.get(conventions.ENV_DIR)
    return Settings(
        folder=Path(folder).absolute() if folder else folders.default_folder(),
        disabled=environ.get("OTEL_SDK_DISABLED", "").lower() == "true",
        strict=environ.get("AGENT_OTEL_STRICT") == "1",
    )
