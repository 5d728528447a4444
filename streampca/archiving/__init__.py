"""Making an archive of a data set, and checking it against the data."""
