"""Student's interval for a mean."""

import functools
import math
import statistics
from collections.abc import Sequence


@functools.cache
def t_quantile(confidence: float, freedom: int) -> float:
    """The half-width of Student's t distribution."""

    def coverage(angle: float) -> float:
        term = total = 1.0
        for k in range(2 + freedom % 2, freedom, 2):
            term *= math.cos(angle) ** 2 * (k - 1) / k
            total += term
        if freedom % 2 == 0:
            return math.sin(angle) * total
        return (angle + math.sin(angle) * math.cos(angle) * total * (freedom > 1)) * 2 / math.pi

    low, high = 0.0, math.pi / 2
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def mean_interval(
    values: Sequence[float], confidence: float = 0.95
) -> tuple[float, float, float] | None:
    """The mean and its two bounds, or None if the values are too few or too large."""
    if len(values) < 3 or not max(map(abs, values)) < 1e300:
        return None
    freedom, mean = min((len(values) - 1) // 2 * 2, 200), statistics.mean(values)
    margin = t_quantile(confidence, freedom) * statistics.stdev(values) / math.sqrt(len(values))
    return mean, mean - margin, mean + margin
