"""A Tucker residual and the Tucker ranks, from a sample."""
