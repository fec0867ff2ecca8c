"""From cells to times, numbers and labels."""
