"""How close the answers come to a known truth. Nothing here is timed."""
