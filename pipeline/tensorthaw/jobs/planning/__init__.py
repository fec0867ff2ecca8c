"""Which steps are due, and what they would cost."""
