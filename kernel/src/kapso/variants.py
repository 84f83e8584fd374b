"""Measures commits that are no nodes, such as a winner with some changes left out."""

from kapso.measuring.variants import KEPT_REFS, Variants

__all__ = ["KEPT_REFS", "Variants"]
