"""Moved to `tensorthaw.ingest.arrays.stores`."""
