"""The default search: pilot components, their activity over time, its cycles and its change points."""
