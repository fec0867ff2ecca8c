"""Recognising the rows of a stored content in other files, by a sample of them."""
