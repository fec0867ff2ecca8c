"""Empirical orthogonal functions (EOFs): the principal components of a tensor along one mode."""
