"""Error-bounded compression of rows in memory. docs/archives.md gives the format."""
