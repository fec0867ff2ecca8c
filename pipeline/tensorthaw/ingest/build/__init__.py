"""The second pass of an ingest: labels are numbered, and the staged rows are sorted into segments."""
