"""Saving and loading results, and viewing them as tables, arrays and plots."""
