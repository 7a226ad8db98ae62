"""Checks on the data, and the control models."""
