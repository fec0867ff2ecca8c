"""Forecasts of a log: what a fit keeps of its events, and the rates and intervals that follow from it."""
