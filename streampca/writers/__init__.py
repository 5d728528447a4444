"""The outputs that a pass writes, part by part. Each has a file."""
