"""Tunes marked literals without a model."""
