"""Preparing a tensor for a model: the kind of its values, checks of the data, and transforms."""
