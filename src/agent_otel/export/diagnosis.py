"""Sends a canary, and when it fails, finds the nearby setting that would have worked.

Only the configured host and port are tried, with empty requests. A key is never sent in plain
text when the endpoint asked for TLS.
"""

import os
from collections.abc import Iterator
from time import time_ns
from urllib.parse import urlsplit

from msgspec.structs import replace

from agent_otel import conventions as names
from agent_otel.export import metrics
from agent_otel.export.checkpoint import ScanState
from agent_otel.journal.records import Header, Log, Span
from agent_otel.otlp.connection import Connection
from agent_otel.otlp.results import Result, ResultKind
from agent_otel.settings.endpoints import Target, shown

CANARY = "agent-otel doctor"
PROBE_SECONDS = 2.0

_ASKS_FOR_A_KEY = (401, 403, "UNAUTHENTICATED", "PERMISSION_DENIED")


def send_canary(target: Target, header: Header, trace_id: str) -> Result:
    now, span_id = time_ns(), os.urandom(8).hex()
    canaries = {
        "traces": Span(trace_id, span_id, None, CANARY, now, {}, end=now),
        "logs": Log(names.EVENT_CANARY, now, {}, body=CANARY),
        "metrics": metrics.snapshot(ScanState(), header, delta=target.delta),
    }
    return _send(target, header, [canaries[target.signal]])


def diagnose(target: Target, header: Header, result: Result, *, own_variable: bool) -> str | None:
    """What to change, if a probe can tell. `own_variable`: the signal has its own endpoint."""
    if not target.url.startswith(("http://", "https://")) or target.problem:
        return None
    if result.status in _ASKS_FOR_A_KEY:
        return None if target.headers else "No key is set. " + result.cure
    if result.status is not None and result.kind not in (ResultKind.BLOCKED, ResultKind.INVALID):
        return None
    for variant, advice in _variants(target, result, own_variable):
        probe = _send(replace(variant, timeout=min(target.timeout, PROBE_SECONDS)), header, [])
        if probe.kind is ResultKind.ACCEPTED or (
            probe.status in _ASKS_FOR_A_KEY and result.status is None
        ):
            return advice
    return None


def _send(target: Target, header: Header, items: list[object]) -> Result:
    connection = Connection(replace(target, echo=False))
    try:
        return connection.send(connection.request(header, items))
    finally:
        connection.close()


def _variants(target: Target, result: Result, own_variable: bool) -> Iterator[tuple[Target, str]]:
    url, suffix = urlsplit(target.url), f"/v1/{target.signal}"
    prefix = f"OTEL_EXPORTER_OTLP_{target.signal.upper() + '_' if own_variable else ''}"
    origin = f"{url.scheme}://{url.netloc}"
    if target.protocol == "grpc":
        yield (
            replace(target, protocol="http/protobuf", url=origin + suffix),
            "This port speaks HTTP, not gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, "
            "or use the gRPC port (usually 4317).",
        )
    else:
        if result.status in (404, 405) or result.status in range(200, 400):
            for base in dict.fromkeys([url.path.partition("/v1")[0].rstrip("/"), ""]):
                if base + suffix != url.path:
                    doubled = url.path.count("/v1") > 1
                    yield (
                        replace(target, url=origin + base + suffix),
                        f"The path is {'doubled' if doubled else 'wrong'}. Set {prefix}ENDPOINT="
                        f"{shown(origin + base)}{suffix if own_variable else ''}"
                        f"{'' if own_variable else f' ({suffix} is added to it)'}.",
                    )
        if target.protocol == "http/json" and result.status in (400, 415):
            yield (
                replace(target, protocol="http/protobuf"),
                "This backend does not take JSON. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf.",
            )
        yield (
            replace(target, protocol="grpc", url=origin),
            "This port speaks gRPC, not HTTP. Set OTEL_EXPORTER_OTLP_PROTOCOL=grpc, "
            "or use the HTTP port (usually 4318).",
        )
    secure = target.secure
    other = url._replace(scheme="http" if secure else "https")
    if url.port is not None:
        yield (
            replace(target, url=other._replace(query="").geturl(), headers={}, secure=not secure),
            f"This port speaks {'plain text, not TLS' if secure else 'TLS, not plain text'}. "
            f"Start {prefix}ENDPOINT with {other.scheme}://.",
        )
