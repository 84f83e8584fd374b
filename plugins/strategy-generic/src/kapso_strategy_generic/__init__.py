"""Refines the best candidate, or starts each one from the baseline."""
