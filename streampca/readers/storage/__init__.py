"""The ways in which values are laid out, whatever the format: raw, in chunks or sparse."""
