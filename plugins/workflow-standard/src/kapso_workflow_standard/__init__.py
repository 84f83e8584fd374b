"""Ideate, implement, measure, repair, review."""

from kapso_workflow_standard.workflow import StandardWorkflow

__all__ = ["StandardWorkflow"]
