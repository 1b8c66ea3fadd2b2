"""Estimates cost from tokens and prices. An estimate is never mixed with a reported cost."""
