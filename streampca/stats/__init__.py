"""Statistics of a run of rows, with an associative `merge`."""
