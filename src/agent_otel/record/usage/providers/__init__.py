"""One parser for each shape of response, which is told by its fields."""
