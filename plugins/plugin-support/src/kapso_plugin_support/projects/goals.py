"""What the words of a goal ask for."""

import re

_SPEED = re.compile(
    r"\b(fast|quick|speed|slow|accelerat|latenc|throughput|perf(ormance)?\b|run ?time|efficien)"
    r"|\b(less|cpu|wall) time\b",
    re.IGNORECASE,
)


def wants_speed(goal: str) -> bool:
    return bool(_SPEED.search(goal))
