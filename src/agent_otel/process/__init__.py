"""What we do as the process forks and as it ends, and in which order."""
