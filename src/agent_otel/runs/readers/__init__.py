"""One reader for each format, all feeding a `Collector`."""
