"""OTLP over HTTP, as protobuf or JSON. Any 2xx counts as acceptance, unless it is a web page."""

import contextlib
import encodings.idna  # noqa: F401  (else the first connection imports it, and a fork may cut in)
import http.client
import os
import socket
import ssl
import sys
import zlib
from codecs import BOM_UTF8
from typing import Any

import msgspec
import urllib3
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from urllib3 import exceptions

from agent_otel.otlp import results
from agent_otel.otlp.encode import Service
from agent_otel.otlp.json_mapping import from_json, to_json
from agent_otel.otlp.results import Result, ResultKind
from agent_otel.process.descriptors import Descriptor
from agent_otel.process.import_hook import when_imported
from agent_otel.settings.endpoints import Target, basic_login, shown
from agent_otel.version import __version__

LARGEST_RESPONSE = 4 << 20

_TRY_GRPC = "If this is the gRPC port, use port 4318 or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc."


class HttpTransport:
    # The connection that is kept open between requests.
    _idle: tuple[socket.socket, Descriptor] | None = None

    def __init__(self, target: Target, service: Service) -> None:
        self._target = target
        self._service = service
        self._json = target.protocol == "http/json"
        self._headers = {
            "user-agent": f"agent-otel/{__version__}",
            **target.headers,
            "content-type": "application/json" if self._json else "application/x-protobuf",
        }
        if target.compression != "none":
            self._headers["content-encoding"] = target.compression
        self._pool, self._tls_class = _pool(target), ssl.SSLContext

    def __del__(self) -> None:
        self.abandon()

    def close(self) -> None:
        self.abandon()
        self._pool.clear()

    def abandon(self) -> None:
        """Close the idle connection. If the host has done so, its number is not ours to close."""
        idle, self._idle = self._idle, None
        if idle is not None and idle[0].detach() >= 0:
            idle[1].close()

    def send(self, request: Message, timeout: float) -> Result:
        if self._tls_class is not ssl.SSLContext or (self._idle and not self._idle[1].is_ours()):
            self.close()
            self._pool, self._tls_class = _pool(self._target), ssl.SSLContext
        self._idle = None
        try:
            response = self._pool.urlopen(
                "POST",
                self._target.url,
                body=self._body(request),
                headers=self._headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            connection = response.connection
            body = response.read(LARGEST_RESPONSE)
            if not response.closed:
                response.close()
            response.release_conn()
            self._keep(getattr(connection, "sock", None))
        except (exceptions.HTTPError, http.client.HTTPException, OSError) as error:
            return self._failure(error, timeout)
        return msgspec.structs.replace(self._judge(response, body), status=response.status)

    def _keep(self, connected: Any) -> None:
        connected = getattr(connected, "socket", connected)  # TLS within a proxy's TLS.
        # On Windows a socket is no descriptor, so closing those leaves it alone.
        if connected is not None and sys.platform != "win32":
            self._idle = connected, Descriptor(connected.fileno())

    def _body(self, request: Message) -> bytes:
        body = msgspec.json.encode(to_json(request)) if self._json else request.SerializeToString()
        if self._target.compression == "none":
            return body
        gzip = self._target.compression == "gzip"
        packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS + (16 if gzip else 0))
        return packer.compress(body) + packer.flush()

    def _judge(self, response: Any, body: bytes) -> Result:
        target, status = self._target, response.status
        # Some frameworks call any text HTML, and some gateways answer `success`.
        is_page = body.removeprefix(BOM_UTF8).lstrip().startswith(b"<")
        if 200 <= status < 300:
            if is_page:
                cause = f"HTTP {status} came with a web page, not OTLP"
                return Result(ResultKind.BLOCKED, cause, results.CHECK_ENDPOINT)
            kind_of_reply = self._service.response_type
            return results.accepted(_decode(body, kind_of_reply) or kind_of_reply(), target)
        cause = f"HTTP {status} {http.client.responses.get(status, '')}".rstrip()
        if 300 <= status < 400:
            place = results.quoted(shown(response.headers.get("location", "")), target)
            cure = "Name the collector's final address in OTEL_EXPORTER_OTLP_ENDPOINT."
            return Result(ResultKind.BLOCKED, f"{cause}, a redirect{place}", cure)
        if status in (401, 403):
            return Result(ResultKind.BLOCKED, cause, results.CHECK_KEY)
        if not is_page:
            stated = _decode(body, Status)
            words = getattr(stated, "message", None) or body.decode(errors="replace")
            cause += results.quoted(words, target)
        if status in (408, 429, 502, 503, 504):
            wait = _retry_after(response.headers.get("retry-after", ""))
            return Result(ResultKind.UNAVAILABLE, cause, results.CHECK_LOG, retry_after=wait)
        kind, cure = {
            400: (ResultKind.INVALID, results.CHECK_LOG),
            404: (ResultKind.BLOCKED, results.not_served(target)),
            413: (ResultKind.TOO_LARGE, "Raise the collector's limit on the size of a request."),
            415: (ResultKind.BLOCKED, "Check OTEL_EXPORTER_OTLP_PROTOCOL."),
            422: (ResultKind.INVALID, results.CHECK_LOG),
            500: (ResultKind.CRASHED, results.CHECK_LOG),
        }.get(status, (ResultKind.BLOCKED, results.CHECK_ENDPOINT))
        return Result(kind, cause, cure)

    def _failure(self, error: Exception, timeout: float) -> Result:
        root = next((part for part in error.args if isinstance(part, Exception)), error.__cause__)
        root = root or error
        detail = results.quoted(getattr(root, "strerror", None) or str(root), self._target)
        if isinstance(root, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted{detail}"
            return Result(ResultKind.BLOCKED, cause, results.CHECK_CERTIFICATE)
        if isinstance(root, ssl.SSLError):
            cure = "If the collector does not use TLS, start the endpoint with http://."
            return Result(ResultKind.UNAVAILABLE, f"TLS failed{detail}", cure)
        if isinstance(error, exceptions.ProxyError):
            cure = "Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
            return Result(ResultKind.UNAVAILABLE, "the proxy could not be used", cure)
        if isinstance(error, exceptions.NewConnectionError):
            return Result(
                ResultKind.UNAVAILABLE, f"could not connect{detail}", results.CHECK_RUNNING
            )
        if isinstance(error, exceptions.TimeoutError):
            return Result(
                ResultKind.UNAVAILABLE, f"no answer in {timeout:g} s", results.CHECK_RUNNING
            )
        if type(root) is http.client.BadStatusLine:
            return Result(ResultKind.BLOCKED, "the answer was not HTTP/1", _TRY_GRPC)
        return Result(
            ResultKind.UNAVAILABLE, f"the connection broke{detail}", results.CHECK_ENDPOINT
        )


def _decode(body: bytes, kind: type[Message]) -> Message | None:
    """Some backends answer protobuf with JSON, so the body says which it is."""
    try:
        if not body.startswith(b"{"):
            return kind.FromString(body if body.strip() else b"")
        return from_json(msgspec.json.decode(body), kind)
    except (ValueError, DecodeError, msgspec.DecodeError):
        return None


def _retry_after(text: str) -> float | None:
    try:
        return min(urllib3.Retry().parse_retry_after(text), results.LONGEST_WAIT)
    except (exceptions.InvalidHeader, ValueError, OverflowError):
        return None


def _pool(target: Target) -> urllib3.PoolManager:
    url = urllib3.util.parse_url(target.url)
    context = _tls(target) if url.scheme == "https" else None
    if any(name.lower().endswith("_proxy") for name in os.environ):
        from urllib.request import getproxies, proxy_bypass

        proxies = getproxies()
        address = proxies.get(str(url.scheme)) or proxies.get("all")
        exempt = proxy_bypass(str(url.netloc)) or _in_a_range(url.host, proxies.get("no", ""))
        if address and not exempt:
            proxy = urllib3.util.parse_url(address if "://" in address else f"http://{address}")
            login = {"proxy-authorization": basic_login(proxy.auth)} if proxy.auth else None
            return urllib3.ProxyManager(proxy.url, proxy_headers=login, ssl_context=context)
    return urllib3.PoolManager(ssl_context=context)


def _in_a_range(host: str | None, no_proxy: str) -> bool:
    """The standard library reads names and addresses in NO_PROXY, but not `10.0.0.0/8`."""
    from ipaddress import ip_address, ip_network

    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            if ip_address(str(host).strip("[]")) in ip_network(entry.strip(), strict=False):
                return True
    return False


def _follow_gevent(event: object) -> None:
    """urllib3 keeps the `SSLContext` that it found when we imported it. If gevent patches `ssl`
    later, that class recurses without end, in the host's requests too."""
    urllib3.util.ssl_.SSLContext = urllib3.util.SSLContext = ssl.SSLContext  # type: ignore[assignment]


when_imported("gevent.events", lambda events: events.subscribers.append(_follow_gevent))


def _tls(target: Target) -> ssl.SSLContext:
    authority = target.certificate or os.environ.get("REQUESTS_CA_BUNDLE") or None
    context = ssl.create_default_context(cafile=authority)
    if authority is None:
        # Some builds of Python find no system certificates.
        import certifi

        context.load_verify_locations(certifi.where())
    if target.client_certificate:
        # Without a password, OpenSSL would ask for one at the harness's terminal.
        context.load_cert_chain(target.client_certificate, target.client_key, password="")
    return context
