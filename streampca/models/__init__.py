"""The frozen results of a job, and how to apply them."""
