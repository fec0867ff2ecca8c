"""Readers of formats that have a row a line."""
