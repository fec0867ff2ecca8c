"""What the steps do when a log has grown since their last run."""
