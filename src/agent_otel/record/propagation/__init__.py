"""How the current turn reaches other threads, processes and services."""
