"""The ways to open a campaign: start, resume, fork and migrate."""
