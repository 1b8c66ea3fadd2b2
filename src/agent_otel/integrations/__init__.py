"""Adapters for agent frameworks. Each uses only the public surface of `agent_otel`."""
