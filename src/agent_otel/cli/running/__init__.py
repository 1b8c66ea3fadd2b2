"""The parts of `agent-otel run`: the child process, its output and its telemetry."""
