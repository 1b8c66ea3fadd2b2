"""Release gates: rules in TOML, judged against the SQL tables, and cases drafted from turns."""
