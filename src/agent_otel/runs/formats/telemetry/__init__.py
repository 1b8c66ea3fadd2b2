"""The files that OpenTelemetry's exporters and backends write."""
