"""Questions asked of the tables. No analysis knows a file format."""
