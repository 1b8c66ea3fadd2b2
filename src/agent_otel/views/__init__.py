"""Turns, audits and reports as words and lines, for the terminal and the pages."""
