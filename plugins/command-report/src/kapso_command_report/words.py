"""Numbers as the page shows them."""


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return "none"
    return f"{value:.0f}" if 10**digits / 10 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def money(cost: float | None, unpriced_calls: int = 0) -> str:
    """Dollars. What is not known is never shown as zero, nor a part as the whole."""
    if cost is None or (unpriced_calls and not cost):
        return "unknown"
    known = f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${max(cost, 0.0001):.4f}"
    return f"at least {known}" if unpriced_calls else known


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
