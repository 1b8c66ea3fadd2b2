"""The OTLP protocol: its messages, both transports, and the receiver of `agent-otel run`."""
