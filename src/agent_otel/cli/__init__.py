"""The `agent-otel` command line: one module per command, and the views that they share."""
