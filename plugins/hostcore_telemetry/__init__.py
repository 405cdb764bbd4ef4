"""Metrics and traces of what hostcore does."""
