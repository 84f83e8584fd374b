"""Runs evaluations in a bubblewrap sandbox."""
