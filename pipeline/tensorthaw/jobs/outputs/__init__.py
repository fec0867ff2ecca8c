"""A job's output folder."""
