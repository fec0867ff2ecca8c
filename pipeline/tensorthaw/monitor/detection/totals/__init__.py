"""The totals of the whole and of its busiest parts, bin by bin: their expectation and deviations."""
