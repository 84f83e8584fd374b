"""Tunes marked literals with Optuna."""
