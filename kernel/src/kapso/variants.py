"""Measures commits that are no nodes, such as a winner with some changes left out."""

from kapso.engine.variants import Variants

__all__ = ["Variants"]
