"""Following a model over time: what is new, what has changed and what is unexpected."""
