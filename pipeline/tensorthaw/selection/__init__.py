"""Choosing the rank of a CP model."""
