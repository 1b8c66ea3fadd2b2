"""Finished runs from any source, read into one span model and reduced to facts."""
