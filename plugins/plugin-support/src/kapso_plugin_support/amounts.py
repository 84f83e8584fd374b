"""Scores, money and time in words."""

from collections.abc import Iterable


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return "none"
    return f"{value:.0f}" if 10**digits / 10 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def digits_for(values: Iterable[float | None]) -> int:
    """The significant digits, six or more, with which different values read differently."""
    distinct = set(values)
    enough = (n for n in range(6, 17) if len({number(v, n) for v in distinct}) == len(distinct))
    return next(enough, 17)


def money(cost: float | None, unpriced_calls: int = 0, *, brief: bool = False) -> str:
    """Dollars. What is not known is never shown as zero, nor a part as the whole.

    `brief` leaves out how many calls have no price.
    """
    if cost is None or (unpriced_calls and not cost):
        return "unknown"
    known = f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${max(cost, 0.0001):.4f}"
    if not unpriced_calls:
        return known
    if brief:
        return f"at least {known}"
    return f"{known} and {unpriced_calls} call{'s' * (unpriced_calls != 1)} of unknown cost"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{int(seconds)}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
