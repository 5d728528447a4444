"""What every layer shares: errors, units, regions, tiles and files."""
