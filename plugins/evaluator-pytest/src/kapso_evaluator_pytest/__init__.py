"""Scores the share of the baseline's tests that pass."""
