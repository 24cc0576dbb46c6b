"""Everything that compares each of some rows with each of many: the tile, screens and metrics."""
