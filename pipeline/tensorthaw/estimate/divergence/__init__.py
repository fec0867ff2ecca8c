"""Pearson divergence and mutual information, from a sample of points."""
