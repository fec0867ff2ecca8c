"""Running the steps that are due."""
