"""Sums, peaks and segments along time."""
