"""Where each signal goes, from the standard `OTEL_*` variables.

A destination is the opaque id of an endpoint. It is what the journal and child processes hold
in place of the endpoint itself, whose URL may carry a credential. Hosted backends tell projects
apart by their keys, so a destination comes with a salted hash of those.
"""

import os
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Final, TypeVar

import msgspec

from agent_otel.conventions import ENV_RECEIVER
from agent_otel.notices import say_once
from agent_otel.privacy.scrub import MASK
from agent_otel.settings import variables as parse
from agent_otel.settings.variables import Variables

T = TypeVar("T")

SIGNALS: Final = ("traces", "logs", "metrics")
PROTOCOLS: Final = ("http/protobuf", "http/json", "grpc")
CONSOLE: Final = "console"
# The destination of a harness that leaves the choice of endpoint to its sidecar.
SIDECAR: Final = "sidecar"
LONGEST_TIMEOUT: Final = 60.0

_NO_CREDENTIALS = "none"
_SALT_DIGITS = 16
# gRPC's own kinds of address, which OTLP says to accept.
_GRPC_SCHEMES = ("unix:", "unix-abstract:", "dns:", "ipv4:", "ipv6:")
_PATH_WORD = r"[A-Za-z][a-z_-]{0,15}|v\d{1,2}([a-z]{1,5}\d?)?|"
_BATCH_VARIABLES = {"traces": "OTEL_BSP", "logs": "OTEL_BLRP"}


class Target(msgspec.Struct, frozen=True, kw_only=True):
    signal: str
    # One of PROTOCOLS, or CONSOLE.
    protocol: str
    url: str = ""
    secure: bool = False
    # Why nothing can be sent to it. Its records wait, as they do for a collector that is down.
    problem: str = ""
    headers: Mapping[str, str] = {}
    timeout: float = 10.0
    compression: str = "none"
    certificate: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    # What the collector accepts is also printed, as "otlp,console" asks.
    echo: bool = False
    # Seconds from a record being written to its being sent.
    delay: float = 1.0
    batch_size: int = 1024
    delta: bool = False

    @property
    def destination(self) -> str:
        address = self.url.encode(errors="replace")
        return f"{zlib.crc32(address):08x}{zlib.adler32(address):08x}" if address else CONSOLE

    @property
    def shown(self) -> str:
        return "the endpoint" if self.problem else shown(self.url) or CONSOLE

    def credentials(self, salt: str = "") -> str:
        """A salt, and with it a hash of all that tells the collector who is sending."""
        if not (self.headers or self.client_certificate):
            return _NO_CREDENTIALS
        import hashlib

        salt = salt or os.urandom(_SALT_DIGITS // 2).hex()
        secret = ascii((salt, sorted(self.headers.items()), self.client_certificate))
        return salt + hashlib.sha256(secret.encode()).hexdigest()[:32]

    def has_credentials(self, recorded: str | None) -> bool:
        """Whether records may go out under ours. Those of 0.1.0 say nothing, and go by URL."""
        # Records with no certificate were not meant for the holder of another one.
        forms = (self, msgspec.structs.replace(self, client_certificate=None))
        return recorded is None or any(
            recorded == to.credentials(recorded[:_SALT_DIGITS]) for to in forms
        )

    def __repr__(self) -> str:
        return f"Target({self.signal}, {self.protocol}, {self.shown})"


def shown(url: str) -> str:
    """A URL without its query or any part of its path that is no plain word, and may be a key."""
    if not (parts := re.match(r"(https?://)(?:[^/]*@)?([^/?#]*)([^?#]*)", url, re.IGNORECASE)):
        return re.sub(r"[?#].*", "", url)
    path = (word if re.fullmatch(_PATH_WORD, word) else MASK for word in parts[3].split("/"))
    return parts[1] + parts[2] + "/".join(path)


def _is_grpc_address(text: str) -> bool:
    """`dns:4317` is a host and a port."""
    return text.startswith(_GRPC_SCHEMES) and not text.partition(":")[2].isdigit()


def endpoint(text: str) -> str:
    from urllib.parse import urlsplit

    if _is_grpc_address(text) and text.isprintable():
        return text

    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        valid = parts.hostname and parts.port != 0 and parts.scheme in ("", "http", "https")
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or " " in text:
        raise ValueError("expected a URL such as http://localhost:4318")
    return text


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("a header's name holds a character that HTTP does not allow")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of the header {name} is not printable ASCII")
    return {name.lower(): value for name, value in headers.items()}


def _header(entry: str) -> tuple[str, str]:
    return checked_headers(dict([parse.pair(entry)])).popitem()


def exporters(variables: Variables, signal: str) -> set[str]:
    """Those that the signal's variable names. A word that we do not know counts as not there."""
    # Python's SDK also knows the OTLP exporter as otlp_proto_http and otlp_proto_grpc.
    known = parse.one_of("otlp", "otlp_proto_http", "otlp_proto_grpc", CONSOLE, "none")

    def exporter(word: str) -> str:
        return "none" if word.lower() in parse.OFF else known(word.strip("\"'"))

    return set(variables.each(f"{signal}.exporter", exporter, f"OTEL_{signal.upper()}_EXPORTER"))


def is_on(signal: str, chosen: set[str]) -> bool:
    return bool(chosen - {"none"}) if chosen else signal == "traces"


def load(
    variables: Variables,
    signal: str,
    base: str | None = None,
    protocol: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Target | None:
    """The signal's target, if it has one. The last three arguments are `configure()`'s."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_"

    def option(name: str, parser: Callable[[str], T], default: T) -> T:
        names = (own + name, f"OTEL_EXPORTER_OTLP_{name}")
        return variables.get(f"{signal}.{name.lower()}", parser, default, *names)

    chosen = exporters(variables, signal)
    wants_otlp = is_on(signal, chosen) and (not chosen or bool(chosen - {CONSOLE, "none"}))
    url = wants_otlp and (base or option("ENDPOINT", str, ""))
    # `agent-otel run` files what it receives in the journal that this process already writes.
    if not url or url == variables.environ.get(ENV_RECEIVER):
        if CONSOLE in chosen:
            return _paced(Target(signal=signal, protocol=CONSOLE), variables)
        return None

    usual = "grpc" if "otlp_proto_grpc" in chosen else "http/protobuf"
    protocol = protocol or option("PROTOCOL", parse.one_of(*PROTOCOLS), usual)
    origin = variables.origins.get(f"{signal}.endpoint", "the endpoint")
    try:
        if _is_grpc_address(endpoint(url)) and protocol != "grpc":
            raise ValueError("an address of this kind needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc")
    except ValueError as error:
        problem = f"{origin} cannot be used: {error}"
        return _paced(Target(signal=signal, protocol=protocol, url=url, problem=problem), variables)
    certificate = option("CERTIFICATE", str, None)
    is_local = url.startswith("unix") and _is_grpc_address(url) and not certificate
    secure = protocol == "grpc" and not option("INSECURE", parse.switch, is_local)
    login: dict[str, str] = {}
    if not _is_grpc_address(url):
        url = url if "://" in url else f"{'https' if secure else 'http'}://{url}"
        url, login = _address(url, protocol, None if origin == own + "ENDPOINT" else signal)
        secure = url.startswith("https:")
    # A mistake in a signal's own headers must not send it the key that is meant for the others.
    names = (own + "HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")
    given = dict(variables.each(f"{signal}.headers", _header, *names))
    target = Target(
        signal=signal,
        protocol=protocol,
        url=url,
        secure=secure,
        headers={**login, **given, **(headers or {})},
        # Python's own exporters read seconds where the specification says milliseconds.
        timeout=min(option("TIMEOUT", parse.positive(parse.seconds), 10.0), LONGEST_TIMEOUT),
        compression=option("COMPRESSION", parse.one_of("none", "gzip", "deflate"), "none"),
        certificate=certificate,
        client_certificate=option("CLIENT_CERTIFICATE", str, None),
        client_key=option("CLIENT_KEY", str, None),
        echo=CONSOLE in chosen,
    )
    if target.client_key and not target.client_certificate:
        say_once("OTEL_EXPORTER_OTLP_CLIENT_KEY is ignored: no client certificate is set.")
        target = msgspec.structs.replace(target, client_key=None)
    return _paced(target, variables)


def _address(url: str, protocol: str, signal: str | None) -> tuple[str, dict[str, str]]:
    """The URL to send to, and the header that stands for its `user:password@`, if any."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    parts = parts._replace(netloc=host.lower(), fragment="")
    if protocol == "grpc":
        parts = parts._replace(path="", query="")
    elif signal:
        parts = parts._replace(path=f"{parts.path.rstrip('/')}/v1/{signal}")
    return parts.geturl(), {"authorization": basic_login(user)} if user else {}


def basic_login(user_and_password: str) -> str:
    from base64 import b64encode
    from urllib.parse import unquote_to_bytes

    user, _, password = user_and_password.partition(":")
    return "Basic " + b64encode(unquote_to_bytes(f"{user}:{password}")).decode()


def _paced(target: Target, variables: Variables) -> Target:
    signal = target.signal
    if signal == "metrics":
        interval = parse.positive(parse.milliseconds)
        temporality = variables.get(
            "metrics.temporality",
            parse.one_of("cumulative", "delta", "lowmemory"),
            "cumulative",
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
        )
        return msgspec.structs.replace(
            target,
            delay=variables.get("metrics.delay", interval, 60.0, "OTEL_METRIC_EXPORT_INTERVAL"),
            # "lowmemory" means delta for counters and histograms, which is all that we have.
            delta=temporality != "cumulative",
        )
    prefix = _BATCH_VARIABLES[signal]
    return msgspec.structs.replace(
        target,
        delay=variables.get(
            f"{signal}.delay", parse.milliseconds, target.delay, f"{prefix}_SCHEDULE_DELAY"
        ),
        batch_size=variables.get(
            f"{signal}.batch_size",
            parse.positive(parse.count),
            target.batch_size,
            f"{prefix}_MAX_EXPORT_BATCH_SIZE",
        ),
    )


def for_children(
    destinations: Mapping[str, str], credentials: Mapping[str, str], worker: str | None
) -> str:
    """The value of AGENT_OTEL_DESTINATION: where records are owed, and the writer that ships."""
    entries = {**destinations, **{f"{signal}key": key for signal, key in credentials.items()}}
    entries |= {"by": worker} if worker else {}
    return "_".join(f"{key}-{value}" for key, value in entries.items())


def lacks_parents_key(target: Target, inherited: Mapping[str, str]) -> bool:
    """Whether a child knows its parent's endpoint but not the key, and so leaves sending to it."""
    parents = inherited.get(f"{target.signal}key", _NO_CREDENTIALS)
    return (
        inherited.get(target.signal) == target.destination
        and parents not in (_NO_CREDENTIALS, SIDECAR)
        and target.credentials() == _NO_CREDENTIALS
    )


def inherited(text: str) -> dict[str, str]:
    """The inverse of `for_children`. Entries become file names: only letters and digits pass."""
    entries = {key: value for key, _, value in (e.partition("-") for e in text.split("_"))}
    if not all(value.isascii() and value.isalnum() for value in entries.values()):
        raise ValueError("only agent-otel itself should set it")
    return entries
