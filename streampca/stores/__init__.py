"""The stores that streampca writes. docs/stores.md describes the format."""
