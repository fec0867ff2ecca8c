"""The store as the history of its files: what each file adds to it, or replaces in it."""
