"""Products with factors, and the updates of a fit."""
