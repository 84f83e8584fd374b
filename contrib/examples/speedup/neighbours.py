"""Counts the pairs of points in the unit square that lie close together."""

import math
from collections import defaultdict

Point = tuple[float, float]

CELLS = 1  # tune: 1..60 int


def close_pairs(points: list[Point], radius: float) -> int:
    """The number of pairs that are at most `radius` apart."""
    grid: dict[tuple[int, int], list[Point]] = defaultdict(list)
    reach = min(int(radius * CELLS) + 1, CELLS)
    pairs = 0
    for point in points:
        column, row = int(point[0] * CELLS), int(point[1] * CELLS)
        for i in range(column - reach, column + reach + 1):
            for j in range(row - reach, row + reach + 1):
                pairs += sum(math.dist(point, other) <= radius for other in grid.get((i, j), ()))
        grid[column, row].append(point)
    return pairs
