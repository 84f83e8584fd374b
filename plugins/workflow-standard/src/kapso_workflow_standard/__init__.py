"""Ideate, implement, measure, repair, review."""
