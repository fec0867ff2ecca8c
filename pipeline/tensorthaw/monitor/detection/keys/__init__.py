"""Every cell and label, period by period: their usual peaks, their bursts, and the scores of events."""
