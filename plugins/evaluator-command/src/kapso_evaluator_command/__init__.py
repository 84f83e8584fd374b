"""Reads a score from a shell command."""
