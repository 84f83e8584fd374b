"""Drives the Codex CLI."""
