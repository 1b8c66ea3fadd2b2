"""One module for each command, which `main` imports only when it runs."""
