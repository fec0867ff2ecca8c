"""From cells to instants."""
