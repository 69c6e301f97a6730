"""The tables, the DuckDB connection and the cache."""
