"""What a process is configured to do. This package imports no other layer."""
