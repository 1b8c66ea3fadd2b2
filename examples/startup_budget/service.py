"""A small service that uses the stock OpenTelemetry SDK and knows nothing of agent-otel.

It starts, answers one health check of its own, and exits. docs/run.md makes it start faster.
"""

import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

TENANTS = [f"tenant-{number}" for number in range(24)]

provider = TracerProvider(resource=Resource.create({"service.name": "tenants"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("service")


@tracer.start_as_current_span("fetch_settings")
def fetch_settings(tenants):
    time.sleep(0.05)  # Stands in for a round trip to a database.
    return {tenant: {"plan": "basic"} for tenant in tenants}


@tracer.start_as_current_span("load_tenants")
def load_tenants():
    return {tenant: fetch_settings([tenant])[tenant] for tenant in TENANTS}


class Health(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"serving {len(settings)} tenants".encode())


with tracer.start_as_current_span("startup"):
    settings = load_tenants()
    with tracer.start_as_current_span("listen"):
        server = HTTPServer(("127.0.0.1", 0), Health)

threading.Thread(target=server.handle_request).start()
with urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/health") as response:
    print(response.read().decode())
server.server_close()
