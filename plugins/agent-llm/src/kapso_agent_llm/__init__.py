"""Edits through any OpenAI-compatible endpoint."""
