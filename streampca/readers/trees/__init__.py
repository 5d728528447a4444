"""What the formats with groups and attributes share."""
