"""The event store. See docs/store-format.md."""
