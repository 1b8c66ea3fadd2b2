"""OpenTelemetry traces for AI agent harnesses."""
