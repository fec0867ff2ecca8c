"""Measurements over time: their mean and cycle, and the patterns in what is left."""
