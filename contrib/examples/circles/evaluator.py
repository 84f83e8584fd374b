"""A strict checker: exact arithmetic, no tolerance, and out of the candidate's reach."""

import itertools
import json
import math
import subprocess
import sys
from fractions import Fraction

COUNT = 26
ASK = "import json, runpy, sys; print('\\n' + json.dumps(runpy.run_path(sys.argv[1])['pack']()))"


def check(circles: list[list[float]]) -> None:
    """Raise ValueError unless these are 26 circles that lie in the square and do not overlap."""
    if len(circles) != COUNT:
        raise ValueError(f"there are {len(circles)} circles, not {COUNT}")
    for i, circle in enumerate(circles):
        # Every comparison with NaN is false, so it would pass for a circle that overlaps nothing.
        if len(circle) != 3 or not all(
            type(v) in (int, float) and math.isfinite(v) for v in circle
        ):
            raise ValueError(f"circle {i} is not three finite numbers: {circle}")
    exact = [tuple(map(Fraction, circle)) for circle in circles]
    for i, (x, y, radius) in enumerate(exact):
        if not 0 < radius <= min(x, y, 1 - x, 1 - y):
            raise ValueError(f"circle {i} has no size or leaves the square: {circles[i]}")
    for (i, (x, y, r)), (j, (u, v, s)) in itertools.combinations(enumerate(exact), 2):
        if (x - u) ** 2 + (y - v) ** 2 < (r + s) ** 2:
            raise ValueError(f"circles {i} and {j} overlap")


def evaluate(program_path: str) -> dict[str, float]:
    # In another process, the program cannot replace `check` or what it uses.
    printed = subprocess.check_output([sys.executable, "-c", ASK, program_path])
    circles = json.loads(printed.splitlines()[-1])
    check(circles)
    return {"sum_of_radii": math.fsum(radius for _, _, radius in circles)}
