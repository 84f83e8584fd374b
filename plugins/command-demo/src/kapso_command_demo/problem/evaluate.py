"""Packs seeded instances with the heuristic, and prints how many bins that took.

python evaluate.py [SEED]
"""

import random
import sys

from heuristic import choose  # type: ignore[import-not-found, unused-ignore]

CAPACITY = 100
SMALLEST, LARGEST = 15, 65
INSTANCES, ITEMS = 5, 1000


def pack(items: list[int]) -> int:
    """The number of bins used. The bookkeeping is here so that no heuristic can overfill one."""
    bins = 0
    gaps: list[int] = []
    for item in items:
        fitting = [gap for gap in gaps if gap >= item]
        choice = choose(item / CAPACITY, [gap / CAPACITY for gap in fitting])
        if choice is None:
            bins, gap = bins + 1, CAPACITY
        else:
            gap = fitting[choice]
            gaps.remove(gap)
        if gap - item >= SMALLEST:
            gaps.append(gap - item)
    return bins


def main(seed: int) -> None:
    sizes = random.Random(seed)
    instances = [[sizes.randint(SMALLEST, LARGEST) for _ in range(ITEMS)] for _ in range(INSTANCES)]
    used = sum(map(pack, instances))
    floor = sum(-(-sum(items) // CAPACITY) for items in instances)
    print(f"excess_percent: {100 * (used - floor) / floor:.2f}")
    print(f"bins: {used}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
