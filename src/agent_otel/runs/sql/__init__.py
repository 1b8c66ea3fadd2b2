"""Runs as SQL tables. DuckDB only stores and scans the rows; the readers and facts make them."""
