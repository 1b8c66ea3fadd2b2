"""Reads a large journal in parts, on all cores, and keeps what each part comes to."""
