"""The one table of settings: each one's type, default, variables and `configure()` argument."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec

from agent_otel import conventions as names
from agent_otel.conventions import Outcome
from agent_otel.privacy.policy import MODES, ContentPolicy
from agent_otel.settings import arguments as check
from agent_otel.settings import endpoints
from agent_otel.settings import variables as parse
from agent_otel.settings.endpoints import Target


class Option(NamedTuple):
    # Reads a variable's text. None if no variable sets it.
    parse: Callable[[str], Any] | None
    # Checks the argument of `configure()`. None if there is no such argument.
    check: Callable[[Any], Any] | None
    # The first of them that is set and valid wins.
    variables: tuple[str, ...]


class Caps(NamedTuple):
    """A journal's limits, in bytes and in seconds."""

    size: int
    age: float
    content_age: float


OPTIONS: dict[str, Option] = {}
_RULES = ("always_on", "always_off", "traceidratio")
_SAMPLERS = (*_RULES, *(f"parentbased_{rule}" for rule in _RULES))


def _option(name: str, default: Any, read: Any, argument: Any, *variables: str) -> Any:
    OPTIONS[name] = Option(read, argument, variables or (f"AGENT_OTEL_{name.upper()}",))
    return default


def _switch(name: str, default: bool, *variables: str) -> Any:
    return _option(name, default, parse.switch, check.flag, *variables)


def _choice(name: str, default: object, *choices: str) -> Any:
    return _option(name, default, parse.one_of(*choices), check.text(parse.one_of(*choices)))


def _limit(name: str, default: int | None, *prefixes: str) -> Any:
    variables = (f"OTEL_{prefix}{name.upper()}" for prefix in prefixes)
    return _option(name, default, parse.count, None, *variables)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    service_name: str = _option("service_name", "", str, check.text(), "OTEL_SERVICE_NAME")
    resource: Mapping[str, Any] = _option(
        "resource", {}, parse.pairs, check.attributes, "OTEL_RESOURCE_ATTRIBUTES"
    )
    detectors: tuple[str, ...] = _option(
        "detectors", (), parse.entries, None, "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS"
    )
    disabled: bool = _switch("disabled", False, "OTEL_SDK_DISABLED")
    strict: bool = _switch("strict", False)
    propagate: bool = _switch("propagate", True)
    # Exception types that are control flow, each with the outcome that it stands for.
    expected: Mapping[type[BaseException], str | None] = _option(
        "expected", {}, None, check.exception_types
    )

    content: ContentPolicy = _choice("content", ContentPolicy(), *MODES)
    hash_user_ids: bool = _switch("hash_user_ids", False)
    keep_attributes: tuple[str, ...] = _option("keep_attributes", (), parse.entries, check.names)
    secret_patterns: tuple[re.Pattern[str], ...] = _option(
        "secret_patterns", (), None, check.patterns
    )
    scrub: Callable[[str], str] | None = _option("scrub", None, None, check.function)

    attribute_count_limit: int = _limit("attribute_count_limit", 128, "SPAN_", "")
    attribute_value_length_limit: int | None = _limit(
        "attribute_value_length_limit", None, "SPAN_", ""
    )
    event_count_limit: int = _limit("event_count_limit", 128, "SPAN_")
    link_count_limit: int = _limit("link_count_limit", 128, "SPAN_")

    # A file of the user's own prices.
    prices: str | None = _option("prices", None, str, None)

    journal: bool = _switch("journal", True)
    folder: Path = _option("folder", Path(), check.folder, check.folder, names.ENV_DIR)
    # In bytes and in seconds.
    max_size: int = _option("max_size", 2 << 30, parse.positive(parse.size), None)
    max_age: float = _option("max_age", 30 * 86400.0, parse.positive(parse.seconds), None)
    content_max_age: float = _option("content_max_age", 86400.0, parse.seconds, None)

    sampler: str = _option(
        "sampler", "parentbased_always_on", parse.one_of(*_SAMPLERS), None, "OTEL_TRACES_SAMPLER"
    )
    sampler_arg: float = _option("sampler_arg", 1.0, parse.share, None, "OTEL_TRACES_SAMPLER_ARG")
    # The share of unremarkable turns that is exported in full. None turns retention off.
    retain: float | None = _option("retain", None, parse.share, check.number(parse.share))
    export: str = _choice("export", "background", "background", "sidecar", "sync")
    exit_timeout: float = _option("exit_timeout", 30.0, parse.seconds, check.number(parse.seconds))

    # The rest is worked out by `load`. By signal: the endpoints that this process knows.
    targets: Mapping[str, Target] = {}
    # By signal: where records are owed, whether this process, its parent or a sidecar sends them.
    destinations: Mapping[str, str] = {}
    # By signal: a salted hash of the credentials that records may go out under.
    credentials: Mapping[str, str] = {}
    # The signals whose exporter is `none`.
    switched_off: tuple[str, ...] = ()
    # The writer id of the nearest ancestor process that ships.
    parent: str | None = None
    # Audit events are wanted, by this process's collector or by its parent's.
    audit_events: bool = False
    # The name of a setting, to the variable that it came from.
    origins: Mapping[str, str] = {}

    @property
    def caps(self) -> Caps:
        return Caps(self.max_size, self.max_age, self.content_max_age)


# These go into `targets`. Their variables come in a form for each signal, which `endpoints` reads.
_option("endpoint", None, None, check.text(endpoints.endpoint))
_option("protocol", None, None, check.text(parse.one_of(*endpoints.PROTOCOLS)))
_option("headers", None, None, check.headers)


class Options(TypedDict, total=False):
    """The arguments of `configure()`, as a type checker sees them."""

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
    keep_attributes: Iterable[str]
    secret_patterns: Iterable[str | re.Pattern[str]]
    scrub: Callable[[str], str]
    expected: Iterable[type[BaseException]] | Mapping[type[BaseException], Outcome | None]
    propagate: bool
    strict: bool
    disabled: bool
