"""Places 26 circles in the unit square."""

import math

Circle = tuple[float, float, float]

# EVOLVE-BLOCK-START
MARGIN = 0.2  # tune: 0.05..0.25
STAGGER = 0.0  # tune: 0..1
SQUEEZE = 0.0  # tune: -0.05..0.05
ROWS = (5, 5, 6, 5, 5)


def centres() -> list[tuple[float, float]]:
    points = []
    for row, count in enumerate(ROWS):
        y = MARGIN + (1 - 2 * MARGIN) * row / (len(ROWS) - 1)
        left = MARGIN
        if row % 2:
            y += SQUEEZE if y < 0.5 else -SQUEEZE
            left += STAGGER * (1 - 2 * MARGIN) / (2 * count)
        points += [(left + (1 - 2 * left) * place / (count - 1), y) for place in range(count)]
    return points


def pack() -> list[Circle]:
    """Give each circle half the way to its nearest neighbour, then whatever room is left."""
    points = centres()
    radii = [0.0] * len(points)
    for first_pass in (True, False):
        for i, (x, y) in enumerate(points):
            gaps = [(math.dist((x, y), p), radii[j]) for j, p in enumerate(points) if j != i]
            room = min(gap / 2 if first_pass else gap - radius for gap, radius in gaps)
            radii[i] = min(room, x, y, 1 - x, 1 - y)
    # The checker allows no overlap at all, so leave room for rounding.
    return [(x, y, radius - 1e-12) for (x, y), radius in zip(points, radii, strict=True)]


# EVOLVE-BLOCK-END
