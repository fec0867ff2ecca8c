"""The kinds of input: event logs, tensors, and data in memory."""
