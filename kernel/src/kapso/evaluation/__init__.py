"""Runs one job in a clean checkout."""
