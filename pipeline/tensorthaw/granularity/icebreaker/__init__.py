"""IceBreaker: one greedy pass under a utility, exact in parallel. `granularity.rounds` is IceBreaker++."""
