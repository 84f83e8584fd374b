"""Decides where an item goes. Items arrive one by one, and a placed item never moves.

As it stands this is Worst Fit: an item goes where it leaves the largest gap, and a bin is opened
only when it fits nowhere. Sizes are fractions of a bin.
"""

# A gap up to SNUG is as good as none. A larger one is wasted unless it reaches USEFUL.
SNUG = 0.04  # tune: 0..0.12
USEFUL = 0.2  # tune: 0.12..0.3
WASTE_PENALTY = 0.0  # tune: 0..2
GAP_WEIGHT = -0.05  # tune: -0.2..1
NEW_BIN_COST = 0.5  # tune: 0.1..1


def cost(gap: float) -> float:
    """How bad it is to leave this gap in an open bin."""
    return GAP_WEIGHT * gap + (WASTE_PENALTY if SNUG < gap < USEFUL else 0.0)


def choose(item: float, gaps: list[float]) -> int | None:
    """The index of the gap that takes `item`, or None for a new bin. It fits in each of `gaps`."""
    costs = [cost(gap - item) for gap in gaps]
    if not costs or min(costs) > NEW_BIN_COST:
        return None
    return costs.index(min(costs))
