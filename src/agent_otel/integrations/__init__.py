"""Adapters for agent frameworks. Each records through the public surface alone."""
