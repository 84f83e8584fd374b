"""Stands in for OpenEvolve where it is not installed, so that its tasks import unchanged."""
