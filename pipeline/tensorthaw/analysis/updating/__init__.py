"""Taking new events into a fit, at a cost that follows them."""
