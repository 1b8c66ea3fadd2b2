"""What runs on the harness's own thread: scopes, usage, content and propagation."""
