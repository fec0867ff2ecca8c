"""What the report shows of a fitted model: its story, timeline, components and look-up."""
