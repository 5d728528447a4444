"""What the readers of tables share: the choice of columns, and reading from Arrow batches."""
