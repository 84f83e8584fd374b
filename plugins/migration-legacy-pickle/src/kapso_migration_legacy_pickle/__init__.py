"""Imports a trusted checkpoint.pkl."""
