"""The local files that every span is written to: their format, writer and reader."""
