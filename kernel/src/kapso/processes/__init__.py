"""Runs programs with timeouts and capped output, and ends all that they spawn."""
