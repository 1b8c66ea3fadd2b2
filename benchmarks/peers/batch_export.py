"""The stock batch exporter, for the contenders that bring no export of their own."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def exporting(provider):
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
