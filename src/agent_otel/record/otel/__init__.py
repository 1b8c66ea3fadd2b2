"""Where our spans meet OpenTelemetry's API, a host's provider and other libraries' spans."""
