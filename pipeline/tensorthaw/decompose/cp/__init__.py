"""The CP decomposition."""
