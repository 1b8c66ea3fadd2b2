"""`python -m agent_otel` is the `agent-otel` command."""

from agent_otel.cli.main import main

main()
