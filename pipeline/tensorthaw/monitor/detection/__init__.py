"""Anomaly detection: a baseline of what is usual, scores of events, findings, and calibrated alerts."""
