"""From a file to batches of cells: a reader for each format."""
