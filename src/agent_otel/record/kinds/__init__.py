"""The handles that a harness gets, grouped by the kind of span."""
