"""The minimum of a quadratic, from a sample of its variables."""
