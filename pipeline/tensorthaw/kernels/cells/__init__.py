"""Sorting, numbering and summing the cells of a sparse tensor."""
