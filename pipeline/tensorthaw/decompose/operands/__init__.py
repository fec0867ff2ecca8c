"""A tensor as the solvers see it: its products with factors, in one block or in passes over many."""
