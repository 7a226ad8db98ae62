"""Metrics, intervals and tests, with the group as the unit."""
