"""Scores the wall time of a command."""
