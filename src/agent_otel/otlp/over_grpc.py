"""OTLP over gRPC."""

from pathlib import Path

import grpc
import msgspec
from google.protobuf.message import DecodeError, Message
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from grpc import StatusCode

from agent_otel.otlp import results
from agent_otel.otlp.encode import Service
from agent_otel.otlp.results import Result, ResultKind
from agent_otel.process.forks import calling_grpc, importing
from agent_otel.settings.endpoints import Target
from agent_otel.version import __version__

_COMPRESSION = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_RETRYABLE = (
    StatusCode.CANCELLED,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.ABORTED,
    StatusCode.OUT_OF_RANGE,
    StatusCode.UNAVAILABLE,
    StatusCode.DATA_LOSS,
)
_OPTIONS = (
    ("grpc.primary_user_agent", f"agent-otel/{__version__}"),
    # A shared connection would keep its own back-off when we open a new channel.
    ("grpc.use_local_subchannel_pool", 1),
)


class GrpcTransport:
    def __init__(self, target: Target, service: Service) -> None:
        self._target = target
        self._service = service
        self._credentials = _credentials(target) if target.secure else None
        self._channel: grpc.Channel | None = None

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
            self._channel = None

    def abandon(self) -> None:
        """gRPC looks after its own descriptors."""

    def send(self, request: Message, timeout: float) -> Result:
        self._channel = self._channel or self._open()
        with calling_grpc():
            return self._export(self._channel, request, timeout)

    def _export(self, channel: grpc.Channel, request: Message, timeout: float) -> Result:
        target, service = self._target, self._service
        export = channel.unary_unary(
            service.grpc_path,
            service.request_type.SerializeToString,
            service.response_type.FromString,
        )
        try:
            response = export(
                request,
                timeout=timeout,
                metadata=tuple(target.headers.items()),
                compression=_COMPRESSION.get(target.compression),
            )
        except grpc.RpcError as error:
            if error.code() not in _RETRYABLE:
                return msgspec.structs.replace(self._judge(error), status=error.code().name)
            self.close()
            return self._judge(error)
        return msgspec.structs.replace(results.accepted(response, target), status="OK")

    def _open(self) -> grpc.Channel:
        address = self._target.url.removeprefix("http://").removeprefix("https://")
        with importing():  # gRPC loads most of itself with its first channel.
            if self._credentials is None:
                return grpc.insecure_channel(address, _OPTIONS)
            return grpc.secure_channel(address, self._credentials, _OPTIONS)

    def _judge(self, error: grpc.RpcError) -> Result:
        code, details = error.code(), error.details() or ""
        cause = f"gRPC {code.name}"
        if code in (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED):
            return Result(ResultKind.BLOCKED, cause, results.CHECK_KEY)
        cause += results.quoted(details.rpartition("last error: ")[2], self._target)
        wait = _retry_delay(error)
        if code in _RETRYABLE or (code is StatusCode.RESOURCE_EXHAUSTED and wait is not None):
            cure = results.CHECK_CERTIFICATE if "CERTIFICATE" in details else results.CHECK_ENDPOINT
            return Result(ResultKind.UNAVAILABLE, cause, cure, retry_after=wait)
        kind, cure = {
            StatusCode.RESOURCE_EXHAUSTED: (ResultKind.TOO_LARGE, results.CHECK_LOG),
            StatusCode.INVALID_ARGUMENT: (ResultKind.INVALID, results.CHECK_LOG),
            StatusCode.INTERNAL: (ResultKind.CRASHED, results.CHECK_LOG),
            StatusCode.UNKNOWN: (ResultKind.CRASHED, results.CHECK_LOG),
            StatusCode.UNIMPLEMENTED: (ResultKind.BLOCKED, results.not_served(self._target)),
        }.get(code, (ResultKind.BLOCKED, results.CHECK_ENDPOINT))
        return Result(kind, cause, cure)


def _retry_delay(error: grpc.RpcError) -> float | None:
    trailers = dict(error.trailing_metadata() or ())  # type: ignore[arg-type, var-annotated]
    info = RetryInfo()
    try:
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        # Some servers send the RetryInfo under a key of its own.
        if own := trailers.get("google.rpc.retryinfo-bin"):
            info.ParseFromString(own)
        elif not any(detail.Unpack(info) for detail in details):
            return None
    except DecodeError:
        return None
    return float(min(info.retry_delay.ToNanoseconds() / 1e9, results.LONGEST_WAIT))


def _credentials(target: Target) -> grpc.ChannelCredentials:
    key = target.client_key or target.client_certificate
    paths = (target.certificate, key, target.client_certificate)
    return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))
