"""Runs evaluations on this machine."""
