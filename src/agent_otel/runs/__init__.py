"""Reads runs of any source into spans and turns, and reduces them to facts and findings."""
