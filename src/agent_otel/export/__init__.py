"""Settings, and everything that moves journal records to a collector."""
