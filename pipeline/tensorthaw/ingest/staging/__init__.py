"""The first pass of an ingest: each piece of each log is parsed, and its rows are staged in the store."""
