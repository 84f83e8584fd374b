"""Runs evaluations on a dask.distributed cluster."""
